"""How `check` and `reference calibrate` reach a server."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from k3repro.cli import options
from k3repro.core.engine_flags import ENGINES

if TYPE_CHECKING:
    from k3repro.tasks.check.target import Access

OTHER_RELATIONS = ("changed-kernels", "other-hardware")

_OPTIONS = (
    click.option(
        "--accelerator", metavar="NAME", help="What the server runs on, such as MI355X or CPU."
    ),
    click.option(
        "--api",
        type=click.Choice([*ENGINES, "completions"], case_sensitive=False),
        help="The API to call. The default is the engine's own, if k3repro knows the engine.",
    ),
    click.option("--model", help="The model to ask for. The default is the first in /v1/models."),
    options.api_key,
    click.option(
        "--timeout",
        type=click.IntRange(1, 86_400),
        default=300,
        show_default=True,
        help="Seconds to wait for one answer.",
    ),
)


def access(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def access_in(given: dict[str, Any]) -> "Access":
    from k3repro.environments.loading.catalog import shipped
    from k3repro.environments.loading.loader import load_hardware
    from k3repro.tasks.check.target import Access

    accelerator, key = given["accelerator"], options.usable_key(given["api_key"])
    if accelerator and accelerator.casefold() in shipped("hardware"):
        accelerator = load_hardware(accelerator.casefold()).accelerator
    return Access(given["url"], given["timeout"], key, given["api"], given["model"], accelerator)
