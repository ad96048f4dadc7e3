"""k3repro's own overhead: gating a large run, and a one-cell run beside an earlier release's.

Run it from the root of a clone: python -m benchmarks.overhead
It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from itertools import accumulate, product
from pathlib import Path
from statistics import median

from benchmarks.kills import isolate
from k3repro.core.cell_records import ClientUsage, RequestRecord
from k3repro.core.metrics import cell_metrics
from k3repro.core.records import RULES_VERSION, RunRecord
from k3repro.core.workloads import CellKey
from k3repro.expectations.outcome import gated
from k3repro.warehouse.cell_file import write_cell
from k3repro.warehouse.folder import RunFolder
from tests.doubles import fake_engine, records

ROOT = Path(__file__).parent.parent
RELEASE = "a6e00db"
LEVELS, REPEATS, REQUESTS, TOKENS = (8, 16, 24, 32, 48, 64, 96, 128), 15, 256, 400
GATING_TARGET_S, RUN_TARGET = 10, 0.5


def answer(index: int, generator: random.Random) -> RequestRecord:
    """One timed chunk for each token, which is the most that a server sends."""
    first_s = index + generator.uniform(0.6, 2)
    times_s = tuple(
        accumulate((generator.random() / 25 for _ in range(TOKENS - 1)), initial=first_s)
    )
    lengths = {"asked_input_tokens": 1024, "input_tokens": 1024, "asked_output_tokens": TOKENS}
    chunks = {"chunk_times_s": times_s, "chunk_tokens": (1,) * TOKENS}
    return records.request(index, finished_s=times_s[-1], **lengths, **chunks)


def write_large_run(folder: RunFolder) -> None:
    """Made-up cells, each with its own figures. One has an answer that ended early."""
    sweep = {"input_tokens": 1024, "output_tokens": TOKENS, "concurrency": list(LEVELS)}
    sweep |= {"repeats": REPEATS, "min_requests": REQUESTS, "requests_per_stream": 1}
    generator, cells = random.Random(0), []
    for level, repeat in product(LEVELS, range(1, REPEATS + 1)):
        requests = [answer(index, generator) for index in range(REQUESTS)]
        if len(cells) == 77:
            requests[0] = records.request(0, asked_output_tokens=TOKENS)
        lag_ms = generator.random()
        changes = {
            "key": CellKey(arm="baseline", workload="sweep", concurrency=level, repeat=repeat),
            "metrics": cell_metrics(requests),
            "client": ClientUsage(cpu_share=0.1, lag_mean_ms=lag_ms, lag_max_ms=2 * lag_ms),
        }
        cells.append(cell := records.cell().model_copy(update=changes))
        write_cell(folder.cell_path(cell.key), folder.run_id, cell, requests)
    room = ("server.flags.max-running-requests=128", "server.flags.max-total-tokens=200000")
    recipe = records.recipe(f"workloads.sweep={json.dumps(sweep)}", *room)
    run = records.run(folder.run_id, recipe=recipe, cells=tuple(cells), gates=())
    folder.write(run.model_copy(update={"rules_version": RULES_VERSION}))


def gating_cpu_s(scratch: Path) -> float:
    """From the cells' files to their trust, with the import of Great Expectations."""
    write_large_run(folder := RunFolder(scratch / "20260102-030405-aaaaaa"))
    run = RunRecord.model_validate_json(folder.record_path.read_bytes())
    assert "great_expectations" not in sys.modules
    began_s = time.process_time()
    run = gated(run, folder, None)
    cpu_s = time.process_time() - began_s
    failed = {(gate.name, gate.cell) for gate in run.gates if gate.outcome == "failed"}
    assert failed == {("exact-lengths", run.cells[77].key)}, failed
    print(
        f"Gating {len(run.cells)} cells of {REQUESTS} requests and {TOKENS} tokens took "
        f"{cpu_s:.1f} s of CPU (target {GATING_TARGET_S} s), and found the one bad cell."
    )
    return cpu_s


def one_cell_run(source: Path, scratch: Path) -> tuple[float, float]:
    """The clock's seconds and the CPU's, of the whole command in a new home."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as home:
        env |= {
            "PYTHONPATH": str(source / "src"),
            "K3REPRO_HOME": home,
            "K3REPRO_CACHE": str(scratch / f"cache-{source.name}"),
        }
        argv = [sys.executable, "-P", "-m", "k3repro", "run", str(scratch / "toy" / "toy.yaml")]
        began_s, cpu_began_s = time.perf_counter(), sum(os.times()[2:4])
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        taken = time.perf_counter() - began_s, sum(os.times()[2:4]) - cpu_began_s
    assert done.returncode == 0 and "Warning: Prefect" not in done.stderr, done.stderr
    return taken


def share_of_the_release_s_time(scratch: Path, rounds: int) -> float:
    archive, release = scratch / "release.tar", scratch / RELEASE
    subprocess.run(["git", "-C", ROOT, "archive", "--output", archive, RELEASE], check=True)
    with tarfile.open(archive) as files:
        files.extractall(release, filter="data")
    fake_engine.write_recipe(scratch / "toy")
    sources = {RELEASE: release, "this tree": ROOT}
    for source in sources.values():
        one_cell_run(source, scratch)  # It builds the engine, and fills the other caches.
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in sources}
    for _, (name, source) in product(range(rounds), sources.items()):
        times[name].append(one_cell_run(source, scratch))
    medians = []
    for name, taken in times.items():
        walls_s, cpus_s = zip(*taken, strict=True)
        medians.append(median(walls_s))
        print(
            f"A one-cell run of {name} took {median(walls_s):.1f} s ({min(walls_s):.1f} to "
            f"{max(walls_s):.1f}), with {median(cpus_s):.1f} s of CPU."
        )
    print(f"That is {medians[1] / medians[0]:.0%} of {RELEASE}'s time (target {RUN_TARGET:.0%}).")
    return medians[1] / medians[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each, in turn")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"The load average is {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.", flush=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        isolate(scratch, None)
        cpu_s = gating_cpu_s(scratch)
        share = share_of_the_release_s_time(scratch, rounds)
    return int(cpu_s >= GATING_TARGET_S or share > RUN_TARGET)


if __name__ == "__main__":
    sys.exit(main())
