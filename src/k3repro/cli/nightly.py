"""The `nightly` commands."""

import re

import click

from k3repro.cli import options
from k3repro.cli.running import exchange, quieten_prefect

_matrix = click.argument("matrix", required=False)


def _plain_name(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise click.BadParameter("a name has up to 64 letters, digits, dashes or _")
    return name


@click.group()
def nightly() -> None:
    """Run recipes each night, and judge them against their history.

    MATRIX is a YAML file, or a shipped name: cpu, which is the default, or wafer.
    """


@nightly.command()
@_matrix
@exchange
@options.as_json
def run(matrix: str | None, exchange: str | None, as_json: bool) -> int:
    """Run a night now.

    It exits with 1 if an entry is slower or wrong, and else with 3 if the infrastructure failed.
    """
    from k3repro.cli.output import print_json, print_text
    from k3repro.environments.loading.matrices import load_matrix

    loaded = load_matrix(matrix, exchange)
    quieten_prefect()
    from k3repro.flows.nightly import NightNotFine
    from k3repro.flows.nightly import nightly as night
    from k3repro.flows.support import prefect_api
    from k3repro.flows.support.schedule import check_settings, require_an_entry

    check_settings(loaded)
    require_an_entry(loaded)
    if loaded.exchange:
        prefect_api.require_server()
    with prefect_api.api_for_one_run():
        try:
            outcomes, exit_code = night(loaded.reference, loaded.exchange), 0
        except NightNotFine as ending:
            outcomes, exit_code = ending.outcomes, ending.exit_code
    assert isinstance(outcomes, list)  # Only a scheduled night is ever skipped.
    if as_json:
        print_json([outcome.model_dump(mode="json") for outcome in outcomes])
    else:
        print_text("\n".join(outcome.message for outcome in outcomes))
    return exit_code


@nightly.command()
@_matrix
@exchange
@click.option(
    "--pool",
    default="k3repro",
    show_default=True,
    callback=_plain_name,
    help="The work pool of the machine that keeps the warehouse.",
)
@click.option(
    "--name",
    default="default",
    show_default=True,
    callback=_plain_name,
    help="Deploy it as nightly/NAME.",
)
def deploy(matrix: str | None, exchange: str | None, pool: str, name: str) -> None:
    """Schedule a matrix on your Prefect server, for its workers to run."""
    from k3repro.cli.output import print_text
    from k3repro.environments.loading.matrices import load_matrix

    loaded = load_matrix(matrix, exchange)
    from k3repro.flows.support.schedule import deploy_nightly

    pools = deploy_nightly(loaded, name, exchange, pool)
    head = f"nightly/{name} runs at {loaded.file.cron}, {loaded.timezone}. It needs these workers:"
    print_text("\n".join([head, *(f"  prefect worker start --pool {one}" for one in pools)]))


COMMANDS = (nightly,)
