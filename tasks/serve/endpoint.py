"""A server that the user started: which arm it is, and what cannot be known about it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from k3repro.core.errors import BadInput, Refused, ServerError
from k3repro.core.records import EngineRecord
from k3repro.core.specs import Recipe
from k3repro.engines.client import Client
from k3repro.engines.registry import engine_kind
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server

API_KEY_VARIABLE = "K3REPRO_API_KEY"

_ANSWER_WAIT_S = 10
_UNVERIFIED = (
    "the server's hardware and the number of its GPUs",
    "which weights it has loaded",
    "its software, beyond the version that it states",
    "its environment variables, such as those that simulate acceptance",
    "that nothing else is sending it requests",
)


def endpoint_api(recipe: Recipe) -> Client:
    url = str(recipe.server.endpoint).rstrip("/").removesuffix("/v1")
    key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise BadInput(f"{API_KEY_VARIABLE} holds a character that a header cannot carry")
    return engine_kind(recipe.environment).client(url, recipe.server.stall_timeout_s, key)


def narrowed_to_endpoint(recipe: Recipe) -> Recipe:
    """The recipe with only the arm that the server runs."""
    kind, info = engine_kind(recipe.environment), _read_info(recipe)
    clashes = {arm: kind.clashes(recipe, arm, info) for arm in recipe.arm_order}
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
        key=lambda name: (
            len(kind.differences(recipe, name, info)),
            -len(recipe.settings(name).flags),
        ),
    )
    return recipe.model_copy(update={"arms": {arm: recipe.arms[arm]}})


def endpoint_record(recipe: Recipe) -> EngineRecord:
    kind, info = engine_kind(recipe.environment), _read_info(recipe)
    (arm,) = recipe.arms
    differing = (
        f"that it is arm {arm}, which has {item}" for item in kind.differences(recipe, arm, info)
    )
    return EngineRecord(
        runtime="endpoint",
        installed={kind.package: str(endpoint_api(recipe).resolved(info).version)},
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
    return Server(launch, api, info, engine=run.recipe.environment.engine)


@contextmanager
def watched(server: Server) -> Iterator[Server]:
    """A failure in the block says whether the endpoint has gone, which no log of ours shows."""
    try:
        yield server
    except ServerError as error:
        error.ending = error.ending or (None if server.api.answers() else "died")
        raise


def _read_info(recipe: Recipe) -> dict[str, Any]:
    api, title = endpoint_api(recipe), engine_kind(recipe.environment).title
    try:
        info = api.server_info(timeout_s=_ANSWER_WAIT_S)
    except ServerError as error:
        wants_key = isinstance(error, Refused) and error.status == HTTPStatus.UNAUTHORIZED
        remedy = f"set {API_KEY_VARIABLE}" if wants_key else "wait for it to be ready"
        raise ServerError(f"no {title} answers at {api.url} ({error}); {remedy}") from None
    resolved = api.resolved(info)
    if resolved.version is None:
        raise ServerError(f"the server at {api.url} is not {title}: it states no version")
    for name in resolved.variables:
        if problem := recipe.flag_rules.why_forbidden(name):
            raise BadInput(f"the server runs with {name}: {problem}")
    return info
