"""The `check` command, which needs no recipe, no Prefect and no warehouse."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from k3repro.cli import options, server_options
from k3repro.core.errors import BadInput, InfrastructureError, ServerError, UntrustedResult

if TYPE_CHECKING:
    from k3repro.core.check_records import CheckRecord
    from k3repro.tasks.accuracy.exam import Exam

_STREAMS = 8


@click.command()
@click.argument("url")
@click.option("--reference", required=True, metavar="FILE", help="A file from `reference capture`.")
@click.option(
    "--concurrency",
    type=click.IntRange(0, 4096),
    help=f"Streams of load beside the second pass, or 0 for none.  [default: up to {_STREAMS}]",
)
@click.option(
    "--relation",
    type=click.Choice(["same-config", *server_options.OTHER_RELATIONS], case_sensitive=False),
    help="Whose noise sets the limits. The default follows from the server's settings.",
)
@click.option(
    "--sampled-tokens",
    type=click.IntRange(0, 2**16),
    help="Tokens to draw to test the sampler. By default, only if the server speculates.",
)
@click.option(
    "--scorer",
    metavar="URL",
    help="A second server, without speculation, that scores this one's tokens.",
)
@click.option("--accuracy", metavar="gsm8k|FILE", help="Also ask these questions.")
@click.option(
    "--questions",
    type=click.IntRange(1, 20_000),
    help="How many questions --accuracy asks.  [default: 200]",
)
@click.option("--floor", type=click.FloatRange(0, 1), help="The least accuracy that passes.")
@click.option(
    "--retrieval",
    type=click.IntRange(1, 2**22),
    metavar="TOKENS",
    help="Also ask for codes that are hidden in a prompt this long.",
)
@click.option("--positions", metavar="FILE", help="Save a row for each token, as Parquet.")
@server_options.access
@options.as_json
def check(as_json: bool, **given: Any) -> int:
    """Check a running server's logits and tokens against a reference.

    Exits with 1 if a check failed, and with 3 if nothing could be checked.
    """
    from dataclasses import replace

    from k3repro.core.check_specs import LogitCheck
    from k3repro.core.reference import read_reference
    from k3repro.tasks.check.standalone import Checker, haystack_for, task_results
    from k3repro.tasks.check.target import connect

    access, source = server_options.access_in(given), Path(given["reference"]).expanduser()
    reference, exam = read_reference(source), _exam(given)
    positions = None if given["positions"] is None else options.writable(given["positions"])
    if positions and positions.resolve() == source.resolve():
        raise BadInput("--positions names the reference itself; name another file")
    target, scorer = connect(access), None
    streams = target.streams(given["concurrency"], _STREAMS)
    target.require_tokenizer_of(reference)
    if given["scorer"]:
        scorer = connect(replace(access, url=given["scorer"], api=None, model=None), "scorer")
        if scorer.speculates:
            raise BadInput("the scorer speculates; name a server that decodes in the plain way")
        scorer.require_tokenizer_of(reference)
    haystack = haystack_for(target, given["retrieval"]) if given["retrieval"] else None
    limits = LogitCheck(relation=given["relation"], sampled_tokens=given["sampled_tokens"])
    logits = Checker(target, reference, limits, scorer).results([streams] if streams else [])
    results, error = [], None
    try:
        for result in itertools.chain(logits, task_results(target, exam, haystack)):
            results.append(result)
    except ServerError as broken:
        if not results:
            raise
        error = str(broken)
    exit_code = _report([result.record for result in results], reference.id, error, as_json)
    if positions:
        from k3repro.warehouse.check_file import write_positions

        write_positions(positions, [(result.record, result.rows) for result in results])
    return exit_code


def _exam(given: dict[str, Any]) -> "Exam | None":
    from pydantic import ValidationError

    from k3repro.core.check_specs import AccuracyCheck
    from k3repro.tasks.accuracy.exam import load_exam

    chosen = {name: given[name] for name in ("questions", "floor") if given[name] is not None}
    if chosen and not given["accuracy"]:
        raise BadInput(f"--{next(iter(chosen))} needs --accuracy gsm8k, or --accuracy FILE")
    if not given["accuracy"]:
        return None
    try:
        return load_exam(AccuracyCheck(dataset=given["accuracy"], **chosen))
    except ValidationError:  # Click's range lets NaN through.
        raise BadInput("--floor must be a number from 0 to 1") from None


def _report(
    checks: "list[CheckRecord]", reference_id: str, error: str | None, as_json: bool
) -> int:
    from k3repro.analysis.check_tables import check_notes, checks_table
    from k3repro.cli.output import print_json, print_table, print_text
    from k3repro.core.inert import inert
    from k3repro.core.secrets import redact_text

    failed = [check for check in checks if check.outcome == "failed"]
    passed = [check for check in checks if check.outcome == "passed" and check.arm != "scorer"]
    error = (
        redact_text(error) if error else None if failed or passed else "nothing could be checked"
    )
    exit_code = UntrustedResult.exit_code if failed else InfrastructureError.exit_code * bool(error)
    checks = [c.model_copy(update={"reason": c.reason and redact_text(c.reason)}) for c in checks]
    if as_json:
        outcome = {"error": error, "exit_code": exit_code}
        print_json({"reference_id": reference_id, "checks": checks, **outcome})
    else:
        print_table(checks_table(checks))
        wrong = (c for c in checks if c.outcome == "failed" and c.reason)
        reasons = [f"{check.name} of {check.arm} failed: {check.reason}" for check in wrong]
        print_text("\n".join([*reasons, *check_notes(checks)]))
    if error:
        click.echo(f"error: {inert(error)}", err=True)
    return exit_code


COMMANDS = (check,)
