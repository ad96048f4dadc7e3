"""The commands that read results: `list`, `show`, `query` and `rebuild`."""

from typing import TYPE_CHECKING

import click

from k3repro.cli import options

if TYPE_CHECKING:
    from k3repro.warehouse.query import QueryResult


@click.command("list")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="Runs shown.")
@options.as_json
def list_(limit: int, as_json: bool) -> None:
    """List the shipped recipes and the newest runs."""
    from k3repro.analysis.table import Table
    from k3repro.cli.output import print_json, print_result, print_table
    from k3repro.environments.loading.catalog import shipped
    from k3repro.environments.loading.loader import load_recipe
    from k3repro.warehouse.query import QueryResult

    recipes = [(name, load_recipe(name).description) for name in shipped("recipe")]
    runs = _query("runs")
    runs = QueryResult(runs.columns, runs.rows[:limit])
    if as_json:
        described = QueryResult(["name", "description"], list(recipes))
        print_json({"recipes": described.as_dicts(), "runs": runs.as_dicts()})
        return
    print_table(Table("Recipes", ["name", "description"], [list(row) for row in recipes]))
    if runs.rows:
        print_result(runs, "table", title="Runs, newest first (times are UTC)")
    else:
        click.echo("No runs yet. Start one with: k3repro run")


@click.command()
@click.argument("run")
@options.as_json
def show(run: str, as_json: bool) -> None:
    """Show a run's summary. RUN is its id, a part of the id, or `latest`."""
    from k3repro.cli.output import print_run
    from k3repro.core.paths import home_dir
    from k3repro.tasks.run.closing import close_abandoned
    from k3repro.warehouse.folder import find_run

    folder = find_run(home_dir(), run)
    close_abandoned(home_dir())
    with folder.blamed():
        print_run(folder.read(), folder.path, as_json)


def _assignments(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if not all(name.strip() and value.strip() for name, _, value in parts):
        raise click.BadParameter("write it as NAME=VALUE, such as max_ttft_ms=2000")
    return {name.strip().lower().replace("-", "_"): value.strip() for name, _, value in parts}


@click.command()
@click.argument("sql", metavar="SQL|NAME", required=False)
@click.option(
    "--param",
    "given",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_assignments,
    help="A value for the query's $NAME. May be repeated.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the rows.",
)
@options.as_json
def query(sql: str | None, given: dict[str, str], form: str, as_json: bool) -> None:
    """Run SQL or a saved query on the warehouse. With neither, list the saved queries.

    The SQL cannot change the warehouse's tables. It has your rights to files: COPY writes one.
    """
    from k3repro.cli.output import print_result
    from k3repro.warehouse.query import QueryResult
    from k3repro.warehouse.saved import parameters, saved_queries

    if sql is None:
        rows: list[tuple[object, ...]] = [
            (name, text.splitlines()[0][3:], ", ".join(parameters(text)))
            for name, text in saved_queries().items()
        ]
        result = QueryResult(["name", "description", "parameters"], rows)
    else:
        result = _query(sql, given)
    print_result(result, "json" if as_json else form)


@click.command()
@options.as_json
def rebuild(as_json: bool) -> None:
    """Build the warehouse again from the run folders."""
    from k3repro.cli.output import print_json
    from k3repro.core.paths import home_dir
    from k3repro.core.progress import step
    from k3repro.tasks.store.refresh import refresh_warehouse
    from k3repro.warehouse.database import warehouse_path

    with step("Reading every run folder"):
        contents = refresh_warehouse(home_dir(), from_scratch=True)
    path, stored = warehouse_path(home_dir()), len(contents.runs) - len(contents.damaged)
    if as_json:
        print_json({"warehouse": str(path), "runs": stored, "damaged": contents.damaged})
    else:
        click.echo(f"{path}: {stored} stored, {len(contents.damaged)} damaged and left out")


def _query(sql_or_name: str, given: dict[str, str] | None = None) -> "QueryResult":
    from k3repro.core.paths import home_dir
    from k3repro.tasks.store.refresh import current_warehouse
    from k3repro.warehouse.query import query as run_query

    with current_warehouse(home_dir()) as path:
        return run_query(home_dir(), sql_or_name, given, warehouse=path)


COMMANDS = (list_, show, query, rebuild)
