"""The `compare` command."""

from dataclasses import asdict

import click

from k3repro.cli import options


@click.command()
@click.argument("a")
@click.argument("b")
@options.as_json
def compare(a: str, b: str, as_json: bool) -> None:
    """Compare two runs, or two arms. It says which is faster, and what differs.

    A and B are each a run, or RUN:ARM. Loads are matched by what their requests ask for.
    """
    from k3repro.analysis import compare as comparing
    from k3repro.cli.output import print_json, print_table, print_text
    from k3repro.core.paths import home_dir
    from k3repro.tasks.store.conclusions import compare_runs

    comparison = compare_runs(home_dir(), a, b)
    if as_json:
        print_json(asdict(comparison))
        return
    print_text("\n".join(comparing.heading(comparison)) + "\n")
    if comparison.changes:
        print_table(comparing.change_table(comparison))
    print_text("\n".join(comparing.closing_notes(comparison)))


COMMANDS = (compare,)
