"""Prefect tasks for the benchmark. A measurement is never retried: that would keep only luck."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.core.records import WeightsRecord
from k3repro.machines.telemetry.sampler import Sampler
from k3repro.tasks.benchmark.sweep import Sweep
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server
from k3repro.tasks.traffic.material import Material


@task(cache_policy=NO_CACHE, task_run_name="benchmark {server.launch.arm} headline")
def benchmark_headline(
    run: Run, server: Server, weights: WeightsRecord, material: Material, sampler: Sampler | None
) -> None:
    Sweep(run, server, weights.vocab_size, material, sampler).measure_headline()


@task(cache_policy=NO_CACHE, task_run_name="benchmark {server.launch.arm}")
def benchmark(
    run: Run,
    server: Server,
    weights: WeightsRecord,
    material: Material | None = None,
    sampler: Sampler | None = None,
) -> None:
    Sweep(run, server, weights.vocab_size, material, sampler).measure_all()
