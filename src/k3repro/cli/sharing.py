"""The commands that pass results on: `export`, `verify` and `import`."""

import re
from pathlib import Path
from typing import Any

import click

from k3repro.cli import options
from k3repro.core.engine_flags import PARALLELISM_KINDS

_SHOWN_PROBLEMS = 20
_SIZE = re.compile(f"({'|'.join(PARALLELISM_KINDS)})" + r"(?:[-_]size)?=?([1-9]\d{0,3})")
_PROVES = (
    "Its files match their hashes, and its metrics, checks, gates, trust, status and fingerprint "
    "follow from its raw records."
)
_PROVES_OF_IMPORTED = "Its files match their hashes. It is another tool's, and has no raw records."
_CANNOT_PROVE = (
    "That a server gave those records on that hardware, or who ran it: anybody can forge records "
    "that agree with each other. Only repeating the run shows that."
)
_OUTCOMES = {
    "added": "added",
    "replaced": "replaced the earlier",
    "present": "the home already has",
}


@click.command()
@click.argument("run")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="The bundle.  [default: RUN_ID.zip]"
)
@options.as_json
def export(run: str, output: Path | None, as_json: bool) -> None:
    """Write a closed run as one bundle. It holds no secrets, user names or host names.

    Here `latest` is your own newest run.
    """
    from k3repro.analysis.bundles.pinned_recipe import to_supply
    from k3repro.cli.output import print_json, print_text
    from k3repro.core.paths import home_dir
    from k3repro.tasks.run.closing import close_abandoned
    from k3repro.tasks.share.bundles import export_run
    from k3repro.warehouse.folder import find_run

    folder = find_run(home_dir(), run, own=True)
    close_abandoned(home_dir())
    path = output or Path(f"{folder.run_id}.zip")
    with folder.blamed():
        supply = to_supply(folder.read())
    export_run(folder, path)
    if as_json:
        print_json({"run_id": folder.run_id, "path": str(path), "to_supply": supply})
        return
    print_text(f"{path}: run {folder.run_id}")
    if supply:
        print_text(f"Whoever repeats it must --set their own: {', '.join(supply)}")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@options.as_json
def verify(file: Path, as_json: bool) -> int:
    """Check a bundle. Its hashes must match, and its figures follow from its raw records."""
    from k3repro.cli.output import print_json, print_text
    from k3repro.core.errors import UntrustedResult
    from k3repro.tasks.share.bundles import verify_bundle

    found = verify_bundle(file)
    run, problems = found.run, found.problems
    proves = _PROVES_OF_IMPORTED if run and run.provenance else _PROVES
    if as_json:
        about = {"run_id": found.run_id, "status": run and run.status, "verified": not problems}
        limits = {"proves": None if problems else proves, "cannot_prove": _CANNOT_PROVE}
        print_json({**about, "problems": problems, **limits})
    elif run and not problems:
        trusted = f"{sum(cell.trusted for cell in run.cells)} of {len(run.cells)} cells trusted"
        status = "imported" if run.provenance else run.status
        print_text(f"{file}: verified. Run {run.run_id} is {status}, with {trusted}.")
        print_text(f"What this proves: {proves}\nWhat it cannot: {_CANNOT_PROVE}")
    else:
        more = len(problems) - _SHOWN_PROBLEMS
        lines = [*problems[:_SHOWN_PROBLEMS], *([f"... and {more} more"] if more > 0 else [])]
        print_text("\n  ".join([f"{file}: run {found.run_id} FAILED verification", *lines]))
    return UntrustedResult.exit_code if problems else 0


def _sizes(
    _context: object, _option: object, text: str | None
) -> tuple[tuple[str, int], ...] | None:
    from k3repro.analysis.importers.statement import stated_parallelism

    if text is None:
        return None
    found = [_SIZE.fullmatch(part) for part in re.split(r"[,+\s]+", text.strip().casefold())]
    if not all(found):
        raise click.BadParameter("write it as tp=8 or tp=8,dcp=8; the others are pp, dp and ep")
    return stated_parallelism({size[1]: int(size[2]) for size in found if size})


@click.command("import")
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--team", help="Who measured it. This and the rest are for other tools' results.")
@click.option("--model", help="The model that was served, such as kimi-k3.")
@click.option("--accelerator", help="The GPU's name, such as MI355X.")
@click.option("--gpus", type=click.IntRange(1, 2**16), help="How many GPUs, over all nodes.")
@click.option("--nodes", type=click.IntRange(1, 2**16), help="How many machines served it.")
@click.option("--parallelism", callback=_sizes, help="The parallel sizes, such as tp=8,dcp=8.")
@click.option("--speculative/--no-speculative", default=None, help="Whether a draft was used.")
@click.option(
    "--prompts",
    type=click.Choice(["random", "text"], case_sensitive=False),
    help="Random token ids, or natural text.",
)
@click.option("--concurrency", type=click.IntRange(1, 2**16), help="Requests held in flight.")
@click.option("--input-tokens", type=click.IntRange(1, 2**24), help="The length of each prompt.")
@click.option("--output-tokens", type=click.IntRange(1, 2**24), help="The length of each answer.")
@options.as_json
def import_(files: tuple[Path, ...], as_json: bool, **said: Any) -> int:
    """Add bundles, or other tools' results.

    It reads those of SGLang, vLLM, InferenceX, aiperf and guidellm, and `bench --json`.
    """
    from k3repro.analysis.importers.statement import Statement
    from k3repro.cli.output import print_json, print_text
    from k3repro.core.errors import BadInput
    from k3repro.core.paths import home_dir
    from k3repro.core.progress import log
    from k3repro.tasks.share.result_files import import_file
    from k3repro.tasks.store.refresh import refresh_warehouse

    rows: list[dict[str, str | None]] = []
    for file in files:
        try:
            found = import_file(home_dir(), file, Statement(**said))
        except BadInput as error:
            message = "".join(c if c.isprintable() else " " for c in str(error))
            log.error("error: %s", message)
            rows.append({"file": str(file), "run_id": None, "outcome": "refused", "error": message})
            continue
        for one in found:
            rows.append({"file": str(file), **vars(one), "error": None})
            if not as_json:
                print_text(f"{file}: {_OUTCOMES[one.outcome]} run {one.run_id}")
    if any(row["run_id"] for row in rows):
        refresh_warehouse(home_dir())
    if as_json:
        print_json(rows)
    return BadInput.exit_code if any(row["error"] for row in rows) else 0


COMMANDS = (export, verify, import_)
