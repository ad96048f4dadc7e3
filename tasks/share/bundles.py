"""Exporting, verifying and importing bundles."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from k3repro.analysis.bundles.archive import sealed_record, unpack, write_archive
from k3repro.analysis.bundles.contents import bundle_files
from k3repro.core.errors import BadInput, DamagedRun
from k3repro.core.impossible_values import impossible_values
from k3repro.core.records import RunRecord
from k3repro.tasks.share.admission import Imported, admit, why_unusable
from k3repro.tasks.share.audit import audit
from k3repro.warehouse.folder import RunFolder
from k3repro.warehouse.staging import staging


@dataclass(frozen=True)
class Verification:
    run_id: str
    run: RunRecord | None
    """None if a hash is wrong, since nothing is then read."""
    problems: list[str]


def export_run(folder: RunFolder, path: Path) -> None:
    """Write a closed run's bundle. On any failure, `path` stays as it was."""
    if not folder.is_sealed:
        raise BadInput(f"run {folder.run_id} is still running; export it when it has ended")
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is no file; name the bundle, such as {folder.run_id}.zip")
    if folder.path.parent.resolve() in path.resolve().parents:
        raise BadInput(f"{path} lies among the run folders, which never change; name another place")
    write_archive(path, folder.run_id, bundle_files(folder, folder.read()))


def verify_bundle(path: Path) -> Verification:
    """What passes here can be imported."""
    with TemporaryDirectory(prefix="k3repro-verify-") as scratch:
        runs = Path(scratch) / "runs"
        found = _verified(path, runs)
        if found.run and not found.problems:
            problem = why_unusable(RunFolder(runs / found.run_id), found.run)
            return replace(found, problems=[problem] if problem else [])
        return found


def import_bundle(home: Path, path: Path) -> Imported:
    """Verify it, and add its run to the home's folders. The warehouse follows when it is read."""
    with staging(home) as runs:
        found = _verified(path, runs)
        if found.problems or not found.run:
            raise BadInput(
                f"{path}: refused, because {found.problems[0]}; `k3repro verify` lists all problems"
            )
        held = RunFolder(home / "runs" / found.run_id)
        if held.path.exists() and not _is_news(path, found.run, held):
            return Imported(found.run_id, "present")
        return admit(home, path, RunFolder(runs / found.run_id), found.run)


def _verified(path: Path, runs: Path) -> Verification:
    folder, altered = unpack(path, runs)
    if altered:
        problems = [f"{name} does not match its hash" for name in altered]
        return Verification(folder.run_id, None, problems)
    with contextlib.suppress(OSError, ValueError):  # The next step says why it is no record.
        stated = RunRecord.model_validate_json(folder.record_path.read_bytes())
        if problems := list(impossible_values(stated)):
            return Verification(folder.run_id, stated, problems)
    run = sealed_record(path, folder)
    return Verification(folder.run_id, run, audit(folder, run))


def _is_news(path: Path, run: RunRecord, folder: RunFolder) -> bool:
    """Whether it is a later stage of the run that is held. Another run is refused."""
    try:
        held = folder.read()
    except DamagedRun as error:
        raise BadInput(f"{path}: {error}; move that folder away, and import again") from None
    if _substance(run) == _substance(held) or _went_on_as(run, held):
        return False
    if held.shared and _went_on_as(held, run):
        return True
    raise BadInput(
        f"{path}: refused, because another run with the id {run.run_id} is in {folder.path}"
    )


def _substance(run: RunRecord) -> tuple[object, ...]:
    """What scrubbing leaves alone."""
    checks = [check.model_dump_json(exclude={"reason", "worst"}) for check in run.checks]
    return _start(run), _cells(run), checks, run.status, run.finished_at, run.recipe.team


def _went_on_as(earlier: RunRecord, later: RunRecord) -> bool:
    cells, ended, ended_later = _cells(earlier), earlier.finished_at, later.finished_at
    return (
        earlier.status in ("failed", "interrupted")
        and _start(earlier) == _start(later)
        and cells == _cells(later)[: len(cells)]
        and bool(ended and (not ended_later or ended.timestamp() < ended_later.timestamp()))
    )


def _start(run: RunRecord) -> tuple[object, ...]:
    hardware = run.machine.model_dump(exclude={"nodes"})
    return run.origin, run.started_at, hardware, run.recipe.model.name, run.recipe.seed


def _cells(run: RunRecord) -> list[str]:
    return [cell.model_dump_json(exclude={"excluded_by", "exclusion"}) for cell in run.cells]
