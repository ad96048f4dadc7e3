"""The `explain` command."""

from dataclasses import asdict
from pathlib import Path

import click

from k3repro.cli import options
from k3repro.core.errors import BadInput


@click.command()
@click.argument("runs", metavar="[RUN [OTHER]]", nargs=-1)
@click.option(
    "--trace",
    "traces",
    multiple=True,
    metavar="FILE",
    help="A trace of torch's profiler, or a folder of them, in place of a run. May be repeated, "
    "once for each rank.",
)
@options.as_json
def explain(runs: tuple[str, ...], traces: tuple[str, ...], as_json: bool) -> None:
    """Say why a run's figures are what they are, or why two runs differ.

    RUN and OTHER are each a run, or RUN:ARM. The default is the latest run.
    """
    if len(runs) > 2 or (runs and traces):
        raise BadInput("give one run, two runs, or --trace")
    if traces:
        _of_traces([Path(name).expanduser() for name in traces], as_json)
    elif len(runs) == 2:
        _of_two(runs[0], runs[1], as_json)
    else:
        _of_one(runs[0] if runs else "latest", as_json)


def _of_one(name: str, as_json: bool) -> None:
    from k3repro.analysis.explain.explanation import load_table, profile_tables, sentences
    from k3repro.analysis.summary import setting
    from k3repro.cli.output import print_json, print_table, print_text
    from k3repro.core.paths import home_dir
    from k3repro.tasks.store.explanations import explain_run
    from k3repro.tasks.store.selection import run_and_arm

    run, arm = run_and_arm(home_dir(), name)
    found = explain_run(home_dir(), run, arm)
    if as_json:
        profiles = [one.model_dump() for one in run.profiles if arm in (None, one.arm)]
        print_json(asdict(found) | {"profiles": profiles})
        return
    print_text("\n".join([f"Run {run.run_id}, {setting(run)}", *sentences(found), ""]))
    for table in (load_table(found), *profile_tables(run, arm)):
        if table.rows:
            print_table(table)
    print_text("\n".join(found.notes))


def _of_two(a: str, b: str, as_json: bool) -> None:
    from k3repro.analysis.explain.difference import difference
    from k3repro.cli.output import print_json, print_text
    from k3repro.core.paths import home_dir
    from k3repro.tasks.store.conclusions import compare_runs
    from k3repro.tasks.store.explanations import explain_run
    from k3repro.tasks.store.selection import run_and_arm

    home = home_dir()
    comparison = compare_runs(home, a, b)
    first, second = (explain_run(home, *run_and_arm(home, name)) for name in (a, b))
    lines = difference(comparison, first, second)
    if as_json:
        print_json({"difference": lines, "a": asdict(first), "b": asdict(second)})
    else:
        print_text("\n".join([f"A: {a}", f"B: {b}", *lines]))


def _of_traces(given: list[Path], as_json: bool) -> None:
    from k3repro.analysis.explain.traces import HIP_GRAPHS, read_traces, traces_in
    from k3repro.cli.output import print_json, print_table

    paths = [path for one in given for path in (traces_in(one) if one.is_dir() else [one])]
    found = read_traces(paths)
    if found.hip_graphs:
        click.echo(HIP_GRAPHS, err=True)
    if as_json:
        ranks = [time.model_dump() for time in found.times]
        totals = {"kernel_us": found.kernel_us, "classes": found.by_class}
        print_json(totals | {"on_cpu": found.on_cpu, "ranks": ranks})
    else:
        print_table(found.table(paths[0].name if len(paths) == 1 else f"{len(paths)} traces"))


COMMANDS = (explain,)
