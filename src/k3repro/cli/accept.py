"""The `accept` command."""

import click

from k3repro.cli import options


@click.command()
@click.argument("run")
@click.option("--reason", required=True, help="Why the new level is fine. It is stored.")
@options.as_json
def accept(run: str, reason: str, as_json: bool) -> None:
    """Make the level of a night in alarm the new baseline."""
    from k3repro.analysis.regression import acceptance, messages
    from k3repro.cli.output import print_json, print_text
    from k3repro.core.paths import home_dir
    from k3repro.tasks.store.refresh import refresh_warehouse
    from k3repro.warehouse.folder import find_run

    run_id = find_run(home_dir(), run).run_id
    alarms = acceptance.accept(home_dir(), run_id, reason)
    refresh_warehouse(home_dir())
    if as_json:
        print_json({"run_id": run_id, "accepted": alarms})
    else:
        print_text("\n  ".join(["Accepted as the new baseline:", *map(messages.change, alarms)]))


COMMANDS = (accept,)
