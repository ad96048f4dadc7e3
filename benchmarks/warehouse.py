"""The warehouse at 3,650 runs of 2,000 requests. It exits with 1 if a target is missed.

Run it from the repository's root: python -m benchmarks.warehouse
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.warehouse_runs import REQUESTS, Template, templates
from k3repro.tasks.run.closing import seal
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse.database import warehouse_path
from k3repro.warehouse.folder import run_folders
from k3repro.warehouse.query import query
from k3repro.warehouse.saved import saved_queries

Figure = tuple[str, float, float]
"""What was measured, its value, and its target."""


@contextmanager
def timed(what: str, target_s: float, figures: list[Figure]) -> Iterator[None]:
    """CPU time stands beside the clock's, which a busy machine stretches."""
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    yield
    wall_s, cpu_s = time.perf_counter() - start, sum(os.times()[:4]) - cpu_start
    print(f"{what}: {wall_s:.2f} s, with {cpu_s:.2f} s of CPU (target {target_s} s)", flush=True)
    figures.append((what, wall_s, target_s))


def rebuild(home: Path) -> float:
    """By the command. It returns the most memory that it held, in GB."""
    argv, env = [sys.executable, "-m", "k3repro", "rebuild"], {"K3REPRO_HOME": str(home)}
    subprocess.run(argv, env=os.environ | env, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9


def generate(home: Path, runs: int, events: int) -> Template:
    made = templates(home / "templates", events)
    for day in range(runs):
        made[day % len(made)].copy(home, day)
    for folder in run_folders(home):
        folder.manifest_path.touch()  # A real run is sealed well after its cells were written.
    os.sync()
    return made[0]


def measure(home: Path, runs: int, template: Template) -> list[Figure]:
    print(f"The load average is {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.", flush=True)
    figures: list[Figure] = []
    with timed("rebuild", 30, figures):
        memory_gb = rebuild(home)
    figures.append(("rebuild's memory", memory_gb, 2))
    size_mb = warehouse_path(home).stat().st_size / 1e6
    print(f"It held {memory_gb:.2f} GB (target 2 GB), and the file has {size_mb:.0f} MB.")

    counts = "SELECT count(*), count(DISTINCT run_id) FROM requests SEMI JOIN runs USING (run_id)"
    assert query(home, counts).rows == [(runs * REQUESTS, runs)]
    assert query(home, "SELECT count(DISTINCT run_id) FROM verdicts").rows == [(runs,)]

    folder, run = template.copy(home, runs)
    folder.manifest_path.unlink()
    with timed("storing one more run", 2, figures):
        seal(folder, run)
        refresh_warehouse(home)
    assert query(home, "SELECT count(*) FROM runs").rows == [(runs + 1,)]

    with timed("looking for new runs before a query", 1, figures):
        refresh_warehouse(home)
    for name in saved_queries():
        with timed(f"query {name}", 1, figures):
            query(home, name)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3650)
    parser.add_argument("--events", type=int, default=25, help="timed chunks in each answer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        figures = measure(home, options.runs, generate(home, options.runs, options.events))
    missed = [what for what, value, target in figures if value >= target]
    print(f"Missed: {', '.join(missed) or 'nothing'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
