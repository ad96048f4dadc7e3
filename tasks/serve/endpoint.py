"""A server that the user started: which arm it is, and what cannot be known about it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from k3repro.core.errors import BadInput, ServerError
from k3repro.core.records import EngineRecord
from k3repro.core.specs import Recipe
from k3repro.engines.sglang.flags import simulation_problem
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.api import Api
from k3repro.tasks.serve.server import Server

API_KEY_VARIABLE = "K3REPRO_API_KEY"

_ANSWER_WAIT_S = 10
# With any of these changed it is another deployment, whose figures must not carry the arm's name.
_DEFINING = {"tp-size": 1, "pp-size": 1, "dp-size": 1, "dcp-size": 1, "speculative-algorithm": None}
_UNVERIFIED = (
    "the server's hardware and the number of its GPUs",
    "which weights it has loaded",
    "its software, beyond the version that it states",
    "its environment variables, such as those that simulate acceptance",
    "that nothing else is sending it requests",
)


def endpoint_api(recipe: Recipe) -> Api:
    url = str(recipe.server.endpoint).rstrip("/").removesuffix("/v1")
    key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise BadInput(f"{API_KEY_VARIABLE} holds a character that a header cannot carry")
    return Api(url, recipe.server.stall_timeout_s, key)


def narrowed_to_endpoint(recipe: Recipe) -> Recipe:
    """The recipe with only the arm that the server runs."""
    info = _read_info(recipe)
    clashes = {arm: _clashes(recipe, arm, info) for arm in recipe.arm_order}
    fitting = [arm for arm, found in clashes.items() if not found]
    if not fitting:
        reasons = "; ".join(f"{arm} has {', '.join(found)}" for arm, found in clashes.items())
        raise BadInput(
            f"the server runs no arm of {recipe.name} ({reasons}); "
            "start it as `k3repro plan` shows, or change the recipe with --set"
        )
    # Of two arms that the server agrees with, the one with more flags is the more exact.
    arm = min(
        fitting,
        key=lambda name: (len(_differences(recipe, name, info)), -len(recipe.settings(name).flags)),
    )
    return recipe.model_copy(update={"arms": {arm: recipe.arms[arm]}})


def endpoint_record(recipe: Recipe) -> EngineRecord:
    info = _read_info(recipe)
    (arm,) = recipe.arms
    differing = (
        f"that it is arm {arm}, which has {item}" for item in _differences(recipe, arm, info)
    )
    return EngineRecord(
        runtime="endpoint",
        installed={"sglang": str(info["version"])},
        unverified=(
            *_UNVERIFIED,
            *(f"that fix {fix} is applied" for fix in recipe.arms[arm].fixes),
            *differing,
        ),
    )


def attached_server(run: Run, arm: str) -> Server:
    api = endpoint_api(run.recipe)
    launch = run.add_launch(arm, [], {})
    info = api.server_info()
    run.set_server_info(launch, None, info)
    return Server(launch, api, info)


@contextmanager
def watched(server: Server) -> Iterator[Server]:
    """A failure in the block says whether the endpoint has gone, which no log of ours shows."""
    try:
        yield server
    except ServerError as error:
        error.ending = error.ending or (None if server.api.answers() else "died")
        raise


def _read_info(recipe: Recipe) -> dict[str, Any]:
    api = endpoint_api(recipe)
    try:
        info = api.server_info(timeout_s=_ANSWER_WAIT_S)
    except ServerError as error:
        remedy = f"set {API_KEY_VARIABLE}" if " 401" in str(error) else "wait for it to be ready"
        raise ServerError(f"no SGLang answers at {api.url} ({error}); {remedy}") from None
    if "version" not in info:
        raise ServerError(f"the server at {api.url} is not SGLang: it states no version")
    for name in re.findall(r"SGLANG_\w+", json.dumps(info)):
        if problem := simulation_problem(name):
            raise BadInput(f"the server runs with {name}: {problem}")
    return info


def _clashes(recipe: Recipe, arm: str, info: dict[str, Any]) -> list[str]:
    flags = recipe.settings(arm).flags
    wanted = {name: flags.get(name, default) for name, default in _DEFINING.items()}
    found = _unequal(wanted | {"nnodes": recipe.nodes}, info)
    if (info.get("device") == "cpu") != (recipe.hardware.vendor == "cpu"):
        found.append(f"hardware {recipe.hardware.name} where the server has {info.get('device')}")
    return found


def _differences(recipe: Recipe, arm: str, info: dict[str, Any]) -> list[str]:
    return _unequal(dict(recipe.settings(arm).flags), info)


def _unequal(flags: dict[str, Any], info: dict[str, Any]) -> list[str]:
    """A flag that the server does not report under its own name cannot be compared."""
    served = {name: info.get(name.replace("-", "_"), value) for name, value in flags.items()}
    return [
        f"{name} {value} where the server has {served[name]}"
        for name, value in flags.items()
        if value != served[name] and str(value).lower() != str(served[name]).lower()
    ]
