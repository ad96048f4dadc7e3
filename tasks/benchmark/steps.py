"""Prefect tasks for the benchmark. A measurement is never retried: that would keep only luck."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import WeightsRecord
from k3repro.tasks.benchmark.sweep import Sweep
from k3repro.tasks.serve.server import Server
from k3repro.tasks.store.run import Run


@task(cache_policy=NO_CACHE, task_run_name="benchmark {server.launch.arm}")
def benchmark(run: Run, server: Server, weights: WeightsRecord) -> None:
    sweep = Sweep(run, server, weights.vocab_size)
    for key in run.record.pending_cells(server.launch.arm):
        sweep.measure(key)
