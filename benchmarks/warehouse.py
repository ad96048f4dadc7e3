"""The warehouse at 3,650 runs of 2,000 requests. It exits with 1 if a target is missed.

Run it from the repository's root: python -m benchmarks.warehouse
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.warehouse_runs import REQUESTS, templates
from k3repro.tasks.store.closing import refresh_warehouse, seal
from k3repro.warehouse.database import warehouse_path
from k3repro.warehouse.query import query, saved_queries

Figure = tuple[str, float, float]
"""What was measured, its value, and its target."""


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def rebuild(home: Path) -> Iterator[Figure]:
    """By the command, with the memory of all its processes together."""
    argv, env = [sys.executable, "-m", "k3repro", "rebuild"], {"K3REPRO_HOME": str(home)}
    start, most = time.perf_counter(), 0
    process = psutil.Popen(argv, env=os.environ | env)
    while process.poll() is None:
        try:
            family = (process, *process.children(recursive=True))
            most = max(most, sum(one.memory_info().rss for one in family))
            process.wait(0.1)
        except (psutil.NoSuchProcess, psutil.TimeoutExpired):
            continue
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, argv)
    yield "rebuild, s", time.perf_counter() - start, 30
    yield "rebuild, GB", most / 1e9, 2


def measure(home: Path, runs: int, events: int) -> Iterator[Figure]:
    made = templates(home / "templates", events)
    for day in range(runs):
        made[day % len(made)].copy(home, day)
    os.sync()
    yield from rebuild(home)

    counts = "SELECT count(*), count(DISTINCT run_id) FROM requests SEMI JOIN runs USING (run_id)"
    assert query(home, counts).rows == [(runs * REQUESTS, runs)]
    assert query(home, "SELECT count(DISTINCT run_id) FROM verdicts").rows == [(runs,)]
    print(f"The file has {warehouse_path(home).stat().st_size / 1e6:.0f} MB.")

    folder, run = made[0].copy(home, runs)
    folder.manifest_path.unlink()
    yield "one more run, s", seconds(seal, folder, run) + seconds(refresh_warehouse, home), 2
    assert query(home, "SELECT count(*) FROM runs").rows == [(runs + 1,)]

    yield "looking for new runs before a query, s", seconds(refresh_warehouse, home), 1
    for name in saved_queries():
        yield f"query {name}, s", seconds(query, home, name), 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3650)
    parser.add_argument("--events", type=int, default=25, help="timed chunks in each answer")
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as home:
        for what, value, target in measure(Path(home), options.runs, options.events):
            print(f"{what}: {value:.2f} (target {target})", flush=True)
            missed |= value >= target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
