"""Options that several commands share."""

import json
from collections.abc import Sequence

import click

recipe = click.argument("recipe", required=False)
endpoint = click.option("--endpoint", metavar="URL", help="Use a server that you started.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
budget = click.option("--budget", metavar="TIME", help="The most time to take, such as 5h.")
prices = click.option(
    "--price",
    "prices",
    multiple=True,
    metavar="GPU=PRICE",
    help="A GPU-hour's price, such as MI355X=2.50 or B300=5.22EUR. May be repeated.",
)
overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a recipe's key, such as workloads.sweep.repeats=3. May be repeated.",
)


def with_endpoint(overrides: Sequence[str], endpoint: str | None) -> list[str]:
    """`--endpoint` is one more override, so it is stored and resumed like any other."""
    return [*overrides, *([f"server.endpoint={json.dumps(endpoint)}"] if endpoint else [])]
