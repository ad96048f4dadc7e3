"""The `verdict` command."""

from pathlib import Path

import click

from k3repro.cli import options


def _share(_context: object, _option: object, text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        share = 0
    if not 0 < share < 1:
        raise click.BadParameter("write it as 5% or as 0.05")
    return share


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option(
    "--claims",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Another publication's claims. May be repeated.",
)
@click.option(
    "--tolerance",
    default="10%",
    show_default=True,
    callback=_share,
    help="How far from a claim a figure may lie, and still reproduce it.",
)
@click.option("--imported", is_flag=True, help="Also judge by other tools' results.")
@options.as_json
def verdict(
    runs: tuple[str, ...], files: tuple[Path, ...], tolerance: float, imported: bool, as_json: bool
) -> None:
    """Say of each published claim whether it reproduced.

    Without RUN, each figure comes from the newest run that measured it in full.
    """
    from k3repro.analysis.verdicts.tables import verdict_notes, verdict_table
    from k3repro.cli.output import print_json, print_table, print_text
    from k3repro.core.paths import home_dir
    from k3repro.tasks.store.conclusions import judge_claims

    found = judge_claims(home_dir(), runs, files, tolerance, imported)
    if as_json:
        print_json([vars(one) for one in found])
        return
    print_table(verdict_table(found))
    used = {run for one in found if one.measured for run in (one.run_id, one.other_run_id) if run}
    sources = [f"From runs: {', '.join(sorted(used))}"] if used else []
    print_text("\n".join([*verdict_notes(found), *sources]))


COMMANDS = (verdict,)
