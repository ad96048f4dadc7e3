"""`runs/<run_id>/`, the truth about one run."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pyarrow import ArrowException
from pydantic import ValidationError

from k3repro.core.cell_records import CellRecord
from k3repro.core.check_records import CheckRecord, Evidence
from k3repro.core.errors import BadInput, DamagedRun, InfrastructureError, suggestion
from k3repro.core.files import file_sha256, remove_partials, write_atomically
from k3repro.core.impossible_values import impossible_values
from k3repro.core.progress import log
from k3repro.core.records import FORMAT_VERSION, LaunchRecord, RunRecord
from k3repro.core.workloads import CellKey
from k3repro.warehouse import cell_file
from k3repro.warehouse.heading import read_heading
from k3repro.warehouse.packed_files import pack

_PACKED = "packed"
_ONLY_TRIALS = "`latest` is never a trial of `tune`, and there is no other run; give a run's id"
NO_RUNS_FAULT = (InfrastructureError, OSError, MemoryError)
"""Bad input is not among them: a stored recipe's flags can be that."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def run_id(self) -> str:
        return self.path.name

    @property
    def record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def manifest_path(self) -> Path:
        return self.path / "manifest.json"

    @property
    def reference_path(self) -> Path:
        return self.path / "reference.json"

    @property
    def progress_log(self) -> Path:
        return self.path / "logs" / "k3repro.log"

    @property
    def progress_path(self) -> Path:
        """Only an open run has it. Its dot keeps it out of the manifest and of bundles."""
        return self.path / ".progress.json"

    @property
    def lock_path(self) -> Path:
        return self.path / ".lock"

    @property
    def reserve_path(self) -> Path:
        return self.path / ".reserve"

    def cell_path(self, key: CellKey) -> Path:
        return self.path / "cells" / _file_name(key)

    def telemetry_path(self, key: CellKey) -> Path:
        return self.path / "telemetry" / _file_name(key)

    def check_path(self, check: CheckRecord) -> Path:
        return self.path / _check_name(check)

    def evidence_path(self, check: CheckRecord) -> Path:
        return self.path / "outputs" / f"{check.launch}-{check.name}.json"

    def data_paths(self, record: RunRecord) -> dict[str, list[Path]]:
        """The Parquet files of a record, by the view that shows them."""
        by_view = self.data_names(record).items()
        return {view: [self.path / name for name in names] for view, names in by_view}

    @staticmethod
    def data_names(record: RunRecord) -> dict[str, list[str]]:
        """The same, as the manifest names them."""
        measured = record.cells if record.origin == "measured" else ()
        return {
            "requests": [f"cells/{_file_name(cell.key)}" for cell in measured],
            "telemetry": [f"telemetry/{_file_name(c.key)}" for c in record.cells if c.samples],
            **{
                view: [_check_name(check) for check in record.checks if check.rows_in == view]
                for view in ("check_positions", "answers")
            },
        }

    def cell_paths(self) -> list[Path]:
        return sorted(self.path.glob("cells/*/*.parquet"))

    def profile_folder(self, launch: LaunchRecord, stage: str) -> Path:
        return self.path / "profiles" / f"{launch.number}-{launch.arm}-{stage}"

    def server_log(self, launch: LaunchRecord, rank: int = 0) -> Path:
        return self.path / "logs" / f"server-{launch.number}-{launch.arm}-rank{rank}.log"

    def server_info_path(self, launch: LaunchRecord) -> Path:
        return self.path / "server_info" / f"{launch.number}-{launch.arm}.json"

    @property
    def is_sealed(self) -> bool:
        """The manifest is written last, and removed first when a run is resumed."""
        return os.path.exists(self.manifest_path)  # noqa: PTH110 (pathlib raises if it may not look)

    def write(self, record: RunRecord) -> None:
        write_atomically(self.record_path, record.model_dump_json(indent=1).encode())

    def seal(self) -> None:
        remove_partials(self.path)
        self._pack()
        names = (path.relative_to(self.path) for path in self.path.rglob("*") if path.is_file())
        files = {
            str(name): file_sha256(self.path / name)
            for name in sorted(names)
            if not name.name.startswith(".")
        }
        write_atomically(self.manifest_path, json.dumps({"sha256": files}, indent=1).encode())

    def _pack(self) -> None:
        """Packs only save time, so a run that cannot have them goes without."""
        shutil.rmtree(self.path / _PACKED, ignore_errors=True)
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, DamagedRun):
            record = self._parse(self.record_path.read_bytes())
            for view, parts in self.data_paths(record).items():
                if len(parts) > 1:
                    pack(parts, self.path / _pack_name(view))

    def quickest_names(self, record: RunRecord) -> dict[str, list[str]]:
        """As `data_names`, with a sealed run's packs in place of their parts."""
        sealed = self.is_sealed
        return {
            view: [name] if sealed and os.path.exists(f"{self.path}/{name}") else parts  # noqa: PTH110
            for view, parts in self.data_names(record).items()
            for name in [_pack_name(view)]
        }

    def read(self, *, quickly: bool = False) -> RunRecord:
        """The record. Once sealed, it and the cells' files must match the manifest.

        With `quickly`, a file that a pack stands for is hashed only if it was touched since.
        """
        try:
            record = self._parse(self.record_path.read_bytes())
            if record.run_id != self.run_id:
                raise self.damaged(f"it holds the run {record.run_id}, and must have that name")
            if self.is_sealed:
                parts = [*chain(*self.data_names(record).values())]
                read = chain(*self.quickest_names(record).values())
                others = self._touched_since_sealing(parts) if quickly else parts
                self._verify(dict.fromkeys([self.record_path.name, *others, *read]))
            else:
                self._compare_with_cell_files(record)
        except OSError as error:
            raise self.damaged(f"{Path(error.filename or '').name}: {error.strerror}") from None
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise self.damaged(f"run.json has no usable {key}") from None
        except (ValueError, KeyError, TypeError, ArithmeticError, RecursionError):
            raise self.damaged(
                "run.json or manifest.json is not the JSON that was written"
            ) from None
        if problem := next(impossible_values(record), None):
            raise self.damaged(problem)
        return record

    def read_cell(self, path: Path) -> CellRecord:
        """A cell's record, from a file that is read whole in order to show that it is whole."""
        try:
            cell_file.read_requests(path)
            return cell_file.read_cell(path)
        except (OSError, ValueError, KeyError, TypeError, ArrowException):
            raise self.damaged(f"{path.name} is not a whole cell file") from None

    def read_evidence(self, check: CheckRecord) -> Evidence:
        path = self.evidence_path(check)
        try:
            return Evidence.model_validate_json(path.read_bytes())
        except (OSError, ValueError):
            raise self.damaged(f"{path.name} is not the output that was kept") from None

    def _compare_with_cell_files(self, record: RunRecord) -> None:
        """Without a manifest, only their agreement vouches for the record and the files."""
        for cell in record.cells:
            path = self.cell_path(cell.key)
            if self.read_cell(path).metrics.model_dump_json() != cell.metrics.model_dump_json():
                raise self.damaged(f"run.json and {path.name} disagree")

    def _parse(self, data: bytes) -> RunRecord:
        with contextlib.suppress(ValidationError):
            record = RunRecord.model_validate_json(data)
            states_format = "format_version" in record.model_fields_set
            if states_format and record.format_version <= FORMAT_VERSION:
                return record
        # A newer format explains whatever else is wrong, so it is named first.
        if (version := json.loads(data)["format_version"]) > FORMAT_VERSION:
            raise self.damaged(f"its format {version} needs a newer k3repro")
        return RunRecord.model_validate_json(data)

    def _touched_since_sealing(self, names: list[str]) -> list[str]:
        sealed_ns, root = self.manifest_path.stat().st_ctime_ns, str(self.path)
        return [name for name in names if os.stat(f"{root}/{name}").st_ctime_ns >= sealed_ns]  # noqa: PTH116

    def _verify(self, names: Iterable[str]) -> None:
        hashes = json.loads(self.manifest_path.read_bytes())["sha256"]
        for name in names:
            # Most are small, and for those `file_sha256` and even pathlib are much slower.
            with open(f"{self.path}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                found = hashlib.sha256(file.read()).hexdigest()
            if found != hashes[name]:
                raise self.damaged(f"{name} does not match its hash in manifest.json")

    def damaged(self, cause: str) -> DamagedRun:
        return DamagedRun(f"run folder {self.path} cannot be used: {cause}")

    def cause_in(self, message: str) -> str:
        """Of what `damaged` made, for a folder whose place means nothing to the user."""
        return message.removeprefix(str(self.damaged("")))

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Around work on this run alone, whose unforeseen failure is then the run's."""
        try:
            yield
        except NO_RUNS_FAULT:
            raise
        except Exception as error:
            raise self.damaged(failure_of(error)) from error


def failure_of(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0][:200]
    return f"it holds a value that cannot be stored or used ({type(error).__name__}: {first_line})"


def _pack_name(view: str) -> str:
    return f"{_PACKED}/{view}.parquet"


def _check_name(check: CheckRecord) -> str:
    return f"checks/{check.launch}-{check.name}.parquet"


def _file_name(key: CellKey) -> str:
    load = f"c{key.concurrency}" if key.concurrency else f"q{key.rate}" if key.rate else "traced"
    return f"{key.arm}/{key.workload}-{load}-r{key.repeat}.parquet"


def run_folders(home: Path) -> list[RunFolder]:
    """By id. Only an id that was made here need begin with a time; see `newest_first`."""
    try:
        names = sorted(entry.name for entry in os.scandir(home / "runs") if entry.is_dir())
    except FileNotFoundError:
        return []
    return [RunFolder(home / "runs" / name) for name in names if not name.startswith(".")]


def readable_runs(folders: Iterable[RunFolder]) -> Iterator[RunRecord]:
    """A warning names each of the others."""
    for folder in folders:
        try:
            yield folder.read()
        except DamagedRun as error:
            log.warning("Set aside: %s", error)


def newest_first(folders: Iterable[RunFolder]) -> list[RunFolder]:
    """By when they started. Other tools' results come after every run that k3repro measured."""

    def rank(folder: RunFolder) -> tuple[bool, float, str]:
        heading = read_heading(folder.record_path)
        return heading.origin == "measured", heading.started_s, folder.run_id

    return sorted(folders, key=rank, reverse=True)


def find_run(home: Path, name: str, *, own: bool = False) -> RunFolder:
    """By id, by a part of the id that no other run has, or `latest`.

    With `own`, `latest` is never a run that came in a bundle.
    """
    folders = run_folders(home)
    if not folders:
        raise BadInput(f"there is no run in {home}; K3REPRO_HOME names another folder")
    if name.casefold() == "latest":
        return _own_latest(home, folders) if own else _latest(folders)
    matches = [folder for folder in folders if folder.run_id == name] or [
        folder for folder in folders if name and name.casefold() in folder.run_id.casefold()
    ]
    if not matches:
        hint = suggestion(name, [folder.run_id for folder in folders[-5:]])
        raise BadInput(f'there is no run "{name}" in {home}; {hint}')
    if len(matches) > 1:
        newest = ", ".join(folder.run_id for folder in matches[-3:])
        raise BadInput(f'"{name}" fits {len(matches)} runs, such as {newest}; give more of the id')
    return matches[0]


def _latest(folders: list[RunFolder]) -> RunFolder:
    damaged = None
    for folder in newest_first(folders):
        if damaged:
            log.warning("Passed over for `latest`: %s", damaged[1])
        try:
            if not folder.read(quickly=True).recipe.trial:
                return folder
            damaged = None
        except DamagedRun as error:
            damaged = (folder, error)
    if damaged:
        return damaged[0]
    raise BadInput(_ONLY_TRIALS)


def _is_trial(folder: RunFolder) -> bool:
    try:
        return folder.read(quickly=True).recipe.trial is not None
    except DamagedRun:
        return False


def _own_latest(home: Path, folders: list[RunFolder]) -> RunFolder:
    """Even if it is damaged: an older run must not be resumed or published in its place."""
    own = [one for one in newest_first(folders) if not read_heading(one.record_path).shared]
    if found := next((folder for folder in own if not _is_trial(folder)), None):
        return found
    if own:
        raise BadInput(_ONLY_TRIALS)
    raise BadInput(
        f"here `latest` means your own newest run, and every run in {home} came in a bundle; "
        "give the run's id, which `k3repro list` shows"
    )
