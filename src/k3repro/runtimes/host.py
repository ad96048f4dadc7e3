"""The `host` runtime: the engine is already installed, as in a rented pod."""

import os

from k3repro.core.engine_flags import flag_rules
from k3repro.core.specs import Environment
from k3repro.machines.nodes import Node
from k3repro.machines.supervised import Command, environment_without_secrets
from k3repro.runtimes.base import Invocation, Pins


class HostRuntime:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def is_installed(self, node: Node) -> bool:
        return True

    def install(self, node: Node) -> None:
        """There is nothing to fetch."""

    def pins(self) -> Pins:
        meant = self._environment.image or self._environment.name
        title = flag_rules(self._environment.engine).title
        return Pins(unverified=(f"that the {title} installed here is the one in {meant}",))

    def command(self, invocation: Invocation) -> Command:
        # A pod's image sets variables that its engine needs, so the whole environment is kept.
        path = filter(None, (str(invocation.plugin), os.environ.get("PYTHONPATH")))
        return Command(
            argv=[self._environment.interpreter, "-m", invocation.module, *invocation.arguments],
            env={**invocation.env, "PYTHONPATH": os.pathsep.join(path)},
            inherited=environment_without_secrets(),
        )
