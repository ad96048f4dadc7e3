"""Importing any file: a bundle, or another tool's results."""

from pathlib import Path

from pydantic import ValidationError

from k3repro.analysis.bundles.archive import is_archive
from k3repro.analysis.importers.formats import read_results
from k3repro.analysis.importers.runs import imported_runs
from k3repro.analysis.importers.statement import Statement
from k3repro.core.errors import BadInput, DamagedRun
from k3repro.core.records import RunRecord
from k3repro.tasks.share.admission import Imported, admit
from k3repro.tasks.share.bundles import import_bundle
from k3repro.warehouse.folder import RunFolder
from k3repro.warehouse.staging import staging


def import_file(home: Path, path: Path, said: Statement) -> list[Imported]:
    if is_archive(path):
        if said != Statement():
            raise BadInput(f"{path}: a bundle speaks for itself; import it without options")
        return [import_bundle(home, path)]
    tool, results = read_results(path)
    try:
        runs = imported_runs(tool, results, said)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path}: its {key} cannot be stored: {first['msg']}") from None
    return [_store(home, path, run, said) for run in runs]


def _store(home: Path, path: Path, run: RunRecord, said: Statement) -> Imported:
    """New options describe the run afresh. With none, what was said before stays."""
    with staging(home) as runs:
        held = RunFolder(home / "runs" / run.run_id)
        if held.path.exists():
            try:
                before = held.read()
            except DamagedRun as error:
                raise BadInput(f"{path}: {error}; move it away, and import again") from None
            if before.origin != "imported":
                raise BadInput(f"{path}: another run with the id {run.run_id} is in {held.path}")
            if said == Statement() or before == run:
                return Imported(run.run_id, "present")
        staged = RunFolder(runs / run.run_id)
        staged.write(run)
        staged.seal()
        return admit(home, path, staged, run)
