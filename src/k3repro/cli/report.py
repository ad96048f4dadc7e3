"""The `report` command."""

import click

from k3repro.cli import options


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="k3repro-report.html",
    show_default=True,
    help="The page to write. The Markdown summary goes beside it.",
)
@click.option("--prices", "price_list", metavar="NAME|FILE", help="Use this price list alone.")
@options.prices
@options.as_json
def report(
    runs: tuple[str, ...],
    output: str,
    price_list: str | None,
    prices: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write one HTML file that works offline, and a Markdown summary.

    Without RUN, it takes the newest run. A run of Kimi K3 brings the newest of each other system.
    """
    from k3repro.analysis.report.subject import Subject
    from k3repro.analysis.verdicts.publications import load_publications
    from k3repro.cli.output import print_mapping
    from k3repro.core.paths import home_dir
    from k3repro.environments.loading.price_lists import comparable_prices
    from k3repro.tasks.store.report_files import reported_runs, write_report
    from k3repro.warehouse.nights import read_nights

    path, home = options.writable(output), home_dir()
    listed, publications = comparable_prices(home, price_list, prices), load_publications(home)
    records = reported_runs(home, runs, publications)
    subject = Subject(records, publications, listed, read_nights(home))
    summary = write_report(subject, path, named=bool(runs))
    print_mapping({"report": str(path), "summary": str(summary)}, as_json)


COMMANDS = (report,)
