"""The commands that come before a run: `plan`, `doctor`, `lock` and `prepare`."""

import click

from k3repro.cli import options


@click.command()
@options.recipe
@options.overrides
@options.endpoint
@options.budget
@options.prices
@options.as_json
@click.option("--settings", is_flag=True, help="Also list each setting, and who chose it.")
def plan(
    recipe: str | None,
    overrides: tuple[str, ...],
    budget: str | None,
    prices: tuple[str, ...],
    as_json: bool,
    settings: bool = False,
    endpoint: str | None = None,
) -> int:
    """Say whether a recipe can run, and its memory, download, time, cost and commands.

    It starts and downloads nothing. It exits with 2 if the model cannot be served on these GPUs.
    """
    from k3repro.cli.plan_output import print_plan
    from k3repro.core.errors import BadInput
    from k3repro.tasks.plan.plan import make_plan
    from k3repro.tasks.run.order import read_order

    given = options.with_endpoint(overrides, endpoint) if endpoint else overrides
    made = make_plan(read_order(recipe, given, budget=budget).recipe, prices)
    print_plan(made, as_json, settings)
    return BadInput.exit_code if made.answer and made.answer.can_run is False else 0


@click.command()
@options.recipe
@options.overrides
@options.endpoint
@options.as_json
def doctor(
    recipe: str | None, overrides: tuple[str, ...], endpoint: str | None, as_json: bool
) -> int:
    """Find all that would stop a recipe on this machine."""
    from k3repro.analysis.table import Table
    from k3repro.cli.output import print_json, print_table
    from k3repro.tasks.doctor.findings import as_error
    from k3repro.tasks.doctor.standalone import all_findings
    from k3repro.tasks.run.order import read_order

    findings = all_findings(read_order(recipe, options.with_endpoint(overrides, endpoint)).recipe)
    if as_json:
        print_json([finding.model_dump(exclude={"bad_input"}) for finding in findings])
    else:
        rows = [[finding.topic, finding.outcome, finding.detail] for finding in findings]
        print_table(Table("", ["topic", "outcome", "detail"], rows))
    error = as_error(findings)
    return error.exit_code if error else 0


@click.command()
@options.recipe
@options.overrides
@click.option("--update", is_flag=True, help="Look up again what is already locked.")
@options.as_json
def lock(recipe: str | None, overrides: tuple[str, ...], update: bool, as_json: bool) -> None:
    """Turn tags and branches into digests and commits.

    They are saved in locks.json in K3REPRO_HOME, and every later run uses them.
    """
    from k3repro.cli.output import print_mapping
    from k3repro.environments.loading.catalog import DEFAULT_RECIPE
    from k3repro.environments.loading.loader import load_recipe
    from k3repro.tasks.provision.locking import lock_recipe, pins_of

    locked = lock_recipe(load_recipe(recipe or DEFAULT_RECIPE, overrides), update=update)
    print_mapping(pins_of(locked), as_json)


@click.command()
@options.recipe
@options.overrides
@options.as_json
def prepare(recipe: str | None, overrides: tuple[str, ...], as_json: bool) -> None:
    """Fetch the engine and the weights. It needs no GPU."""
    from k3repro.cli.output import print_mapping
    from k3repro.tasks.prepare.downloads import prepare_recipe
    from k3repro.tasks.run.order import read_order

    print_mapping(prepare_recipe(read_order(recipe, overrides).recipe), as_json)


COMMANDS = (plan, doctor, lock, prepare)
