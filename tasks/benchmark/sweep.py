"""An arm's cells: each warmed up, sent cold, and stored as it ends."""

from datetime import UTC, datetime

from k3repro.core.errors import ServerError
from k3repro.core.metrics import cell_metrics
from k3repro.core.progress import log, step
from k3repro.core.records import CellRecord, RequestRecord
from k3repro.core.specs import CellKey
from k3repro.tasks.benchmark.generate import encode_request
from k3repro.tasks.benchmark.load import Load
from k3repro.tasks.benchmark.prompts import Prompts, prompts_sha256, random_prompts
from k3repro.tasks.serve.server import Server
from k3repro.tasks.store.run import Run


class Sweep:
    def __init__(self, run: Run, server: Server, vocab_size: int) -> None:
        self._run, self._server, self._vocab_size = run, server, vocab_size
        self._warm: set[tuple[str, int]] = set()
        self._tried: set[str] = set()

    def measure(self, key: CellKey) -> None:
        """Store one cell. One that the server did not outlive is left for `--resume`."""
        workload = self._run.recipe.workloads[key.workload]
        if reason := self._server.why_not_at_once(workload, key.concurrency):
            log.warning("Skipping %s: %s", key, reason)
            self._run.skip_cell(key, reason)
            return
        self._try_full_length(key)
        try:
            self._warm_up(key)
            self._time(key)
        except ServerError as error:
            raise ServerError(f"in cell {key}, {error}") from error

    def _try_full_length(self, key: CellKey) -> None:
        """One request before a workload's cells. A server can be ready, and die of its first.

        A longer workload's comes only when its turn does, so that it cannot cost earlier ones.
        """
        if key.workload in self._tried:
            return
        self._tried.add(key.workload)
        workload = self._run.recipe.workloads[key.workload]
        what = f"one request of {workload.input_tokens:,} in and {workload.output_tokens:,} out"
        prompts = self._prompts(key, "full length", 1)
        try:
            (record,) = self._send(f"Sending {what}", key, prompts, workload.output_tokens)
        except ServerError as error:
            raise ServerError(f"on {what}, {error}") from error
        if record.error:
            raise ServerError(f"{what} failed: {record.error}")

    def _warm_up(self, key: CellKey) -> None:
        """One short wave at full concurrency, once a launch, for kernels compiled on first use."""
        workload = self._run.recipe.workloads[key.workload]
        if not workload.warmup_tokens or (key.workload, key.concurrency) in self._warm:
            return
        self._warm.add((key.workload, key.concurrency))
        prompts = self._prompts(key, "warm-up", key.concurrency)
        output_tokens = min(workload.warmup_tokens, workload.output_tokens)
        title = f"Warming up {key.arm}/{key.workload} c={key.concurrency}"
        self._send(title, key, prompts, output_tokens)

    def _time(self, key: CellKey) -> None:
        workload = self._run.recipe.workloads[key.workload]
        prompts = self._prompts(key, "timed", workload.requests_at(key.concurrency))
        self._server.api.flush_cache()
        started_at = datetime.now(UTC)
        records = self._send(f"Measuring {key}", key, prompts, workload.output_tokens)
        metrics = cell_metrics(records)
        if metrics.failed_requests:
            self._server.require_alive()
        cell = CellRecord(
            key=key,
            launch=self._server.launch.number,
            started_at=started_at,
            prompts_sha256=prompts_sha256(prompts),
            metrics=metrics,
        )
        self._run.add_cell(cell, records)
        if errors := [record.error for record in records if record.error]:
            log.warning("  %d of %d requests failed: %s", len(errors), len(records), errors[0])
        else:
            log.info("  %.1f output tok/s, not yet gated", metrics.output_tok_s)

    def _prompts(self, key: CellKey, purpose: str, count: int) -> Prompts:
        recipe = self._run.recipe
        seed = (recipe.seed, key.arm, key.workload, key.concurrency, key.repeat, purpose)
        length = recipe.workloads[key.workload].input_tokens
        return random_prompts(seed, count, length, self._vocab_size)

    def _send(
        self, title: str, key: CellKey, prompts: Prompts, output_tokens: int
    ) -> list[RequestRecord]:
        recipe = self._run.recipe
        sampling = recipe.workloads[key.workload].sampling
        requests = [encode_request(row.tolist(), output_tokens, sampling) for row in prompts]
        api = self._server.api
        load = Load(api.url, requests, key.concurrency, recipe.server.stall_timeout_s, api.key)
        with step(title, lambda: f"{len(load.records)} of {len(requests)} requests"):
            records = load.run()
        if load.stalled:
            raise ServerError(
                f"the server sent nothing for {recipe.server.stall_timeout_s:g} s with requests in "
                "flight; it is stuck, or server.stall_timeout_s is shorter than one prefill"
            )
        return records
