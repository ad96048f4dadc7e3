"""The `tune` command."""

import os
from contextlib import nullcontext
from dataclasses import asdict

import click

from k3repro.cli import options
from k3repro.cli.running import quieten_prefect


@click.command()
@options.recipe
@options.overrides
@click.option("--arm", help="The arm to tune. The default is the recipe's tune.arm, or its first.")
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="FLAG=[A,B]",
    help="A flag's values to try, in place of the recipe's tune.flags. May be repeated.",
)
@click.option(
    "--goal",
    type=click.Choice(["peak", "stream", "slo"], case_sensitive=False),
    default="peak",
    show_default=True,
    help="What to raise: the peak throughput, one stream's speed, or the goodput within an SLO.",
)
@options.budget
@click.option("-o", "--output", required=True, metavar="FILE", help="The recipe to write.")
@options.as_json
def tune(
    recipe: str | None,
    overrides: tuple[str, ...],
    arm: str | None,
    tries: tuple[str, ...],
    goal: str,
    budget: str | None,
    output: str,
    as_json: bool,
) -> None:
    """Search an arm's flags, and write the winning recipe.

    Each candidate costs a launch. If the search is stopped, the same command goes on with it.
    """
    from k3repro.cli.output import print_json, print_table, print_text
    from k3repro.flows.support.private_server import private_server
    from k3repro.tasks.doctor.preflight import preflight
    from k3repro.tasks.tune.order import read_search

    path, settings = options.writable(output), options.with_endpoint(overrides, None)
    preflight(read_search(recipe, settings, arm, tries, goal, budget).recipe, warn=False)
    with nullcontext() if os.environ.get("PREFECT_API_URL") else private_server() as private:
        quieten_prefect()
        from k3repro.flows.support.prefect_api import call_regardless
        from k3repro.flows.tune import tune as flow

        arguments = (recipe, str(path), settings, arm, list(tries), goal, budget)
        tuned = call_regardless(flow, arguments, private)
    if as_json:
        print_json(asdict(tuned) | {"answer": tuned.answer})
        return
    print_text(f"\n{tuned.answer}\n")
    print_table(tuned.table)
    if tuned.untried:
        print_text(f"The budget left untried: {tuned.untried}. The same command goes on.")
    print_text(f"To measure it in full: k3repro run {tuned.path}")


COMMANDS = (tune,)
