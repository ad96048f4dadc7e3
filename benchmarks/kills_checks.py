"""What must hold after a kill. Each check names what does not, and trusts no k3repro code."""

import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

_CELL = re.compile(r"Measuring (\S+) c=(\d+) repeat (\d+)")
_CELLS_IN_WAREHOUSE = """
SELECT DISTINCT format('{}/cells/{}/{}-c{}-r{}.parquet', run_id, arm, workload, concurrency, repeat)
    AS cell
FROM cells JOIN requests USING (run_id, arm, workload, concurrency, repeat)
"""


def _sha256(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


class Ledger:
    """Every cell that a home has ever finished."""

    def __init__(self, home: Path) -> None:
        self.home, self._runs = home, home / "runs"
        self._hashes: dict[str, str | None] = {}

    def note_files(self) -> None:
        for path in self._runs.glob("[!.]*/cells/*/[!.]*.parquet"):
            self._hashes.setdefault(str(path.relative_to(self._runs)), _sha256(path))

    def note_announced(self, lines: Iterable[str]) -> None:
        run_id = name = ""
        for line in lines:
            if line.startswith(("Run ", "Resuming ")):
                run_id = line.split()[1]
            elif cell := _CELL.match(line):
                name = "{}/cells/{}-c{}-r{}.parquet".format(run_id, *cell.groups())
            elif "output tok/s" in line:
                self._hashes.setdefault(name, _sha256(self._runs / name))

    def losses(self) -> Iterator[str]:
        for name, sha256 in self._hashes.items():
            if sha256 is None or sha256 != _sha256(self._runs / name):
                yield f"the finished cell {name} is lost or changed"

    def warehouse_faults(self, up_to_date: bool) -> Iterator[str]:
        """As the plain `duckdb` program sees it."""
        duckdb, path = Path(sys.executable).with_name("duckdb"), self.home / "warehouse.duckdb"
        argv = [duckdb, "-readonly", "-json", path, _CELLS_IN_WAREHOUSE]
        done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            yield f"the warehouse does not open: {done.stderr.strip()}"
        elif up_to_date:
            held = {row["cell"] for row in json.loads(done.stdout or "[]")}
            yield from (f"the warehouse lacks {name}" for name in self._hashes if name not in held)


def half_runs(home: Path) -> Iterator[str]:
    for folder in home.glob("runs/[!.]*"):
        if not (folder / "manifest.json").exists():
            yield f"run {folder.name} has no manifest"
            continue
        for name, sha256 in json.loads((folder / "manifest.json").read_text())["sha256"].items():
            if _sha256(folder / name) != sha256:
                yield f"{name} of run {folder.name} does not match the manifest"


def wrongly_trusted(home: Path, status: str) -> Iterator[str]:
    """In a home whose server was wrong, and whose runs should all have that status."""
    for path in home.glob("runs/[!.]*/run.json"):
        run = json.loads(path.read_text())
        if run["status"] != status:
            yield f"the run is {run['status']}, not {status}"
        if trusted := sum(cell["excluded_by"] is None for cell in run["cells"]):
            yield f"{trusted} cells of a wrong server are trusted, in a run that is {run['status']}"


def survivors(processes: Iterable[psutil.Process]) -> Iterator[str]:
    """They are ended, so that the script leaves nothing behind."""
    for process in processes:
        try:
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                yield f"process {process.pid} outlived the next start: {process.cmdline()[:4]}"
                process.kill()
        except psutil.NoSuchProcess:
            pass
