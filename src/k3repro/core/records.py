"""What a run leaves behind. These classes are the stored format; see docs/storage.md."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from k3repro.core.files import json_sha256
from k3repro.core.headroom import client_limit
from k3repro.core.schedule import Seen, planned_cells
from k3repro.core.specs import CellKey, FixName, Recipe, Settings

FORMAT_VERSION = 2
UNCHECKED = "its server's output was never checked"
EXPECTED_FAILURE = "expected-failure"
UNGATED = "its run has not been gated yet"

Status = Literal["running", "valid", "quarantined", "failed", "interrupted"]
Outcome = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class RequestRecord:
    """One request. Times are seconds since its cell began, and token counts are the server's."""

    request_index: int
    asked_input_tokens: int
    asked_output_tokens: int
    sent_s: float
    finished_s: float
    error: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    verify_steps: int | None = None
    """Speculative decoding's forward passes of the target model."""
    chunk_times_s: tuple[float, ...] = ()
    """When each event that carried tokens arrived."""
    chunk_tokens: tuple[int, ...] = ()
    scheduled_s: float | None = None
    """When it was due, if it arrived by the clock."""
    shared_tokens: int = 0
    """The longest start that its prompt has in common with another of its cell."""

    @property
    def start_s(self) -> float:
        """Latency counts from here, so that a client that falls behind cannot hide a queue."""
        return self.sent_s if self.scheduled_s is None else self.scheduled_s

    @property
    def latency_ms(self) -> float:
        return (self.finished_s - self.start_s) * 1000

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def output_tokens(self) -> int:
        return sum(self.chunk_tokens)

    @property
    def first_token_s(self) -> float | None:
        return self.chunk_times_s[0] if self.chunk_times_s else None

    @property
    def last_token_s(self) -> float | None:
        return self.chunk_times_s[-1] if self.chunk_times_s else None

    @property
    def ttft_ms(self) -> float | None:
        return (self.chunk_times_s[0] - self.start_s) * 1000 if self.chunk_times_s else None

    @property
    def tpot_ms(self) -> float | None:
        """None when every token came in one event, which says nothing about their pace."""
        if len(self.chunk_times_s) < 2:
            return None
        return (self.chunk_times_s[-1] - self.chunk_times_s[0]) * 1000 / (self.output_tokens - 1)


class Record(BaseModel):
    # A NaN must survive storage as what it is, for the gates to see.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


@dataclass(frozen=True)
class ClientUsage:
    """What the load generator saw of itself during one cell."""

    cpu_share: float
    """Its thread's CPU time over the cell's duration."""
    lag_mean_ms: float
    """How long something that happened at a random moment waited to be noticed."""
    lag_max_ms: float


class CellMetrics(Record):
    """Computed by `core.metrics`. What could not be measured is None, never zero."""

    requests: int
    failed_requests: int
    duration_s: float | None
    input_tokens_total: int
    output_tokens_total: int
    cached_tokens_total: int | None
    output_tok_s: float | None
    steady_output_tok_s: float | None
    ttft_p50_ms: float | None
    ttft_p99_ms: float | None
    tpot_p50_ms: float | None
    tpot_p99_ms: float | None
    accept_length: float | None
    error_rate: float | None = None
    requests_s: float | None = None
    total_tok_s: float | None = None
    steady_total_tok_s: float | None = None
    stream_tok_s: float | None = None
    prefill_tok_s: float | None = None
    ttft_mean_ms: float | None = None
    ttft_p90_ms: float | None = None
    tpot_mean_ms: float | None = None
    tpot_p90_ms: float | None = None
    gap_p50_ms: float | None = None
    gap_p90_ms: float | None = None
    gap_p99_ms: float | None = None
    gap_max_ms: float | None = None
    latency_p50_ms: float | None = None
    latency_p90_ms: float | None = None
    latency_p99_ms: float | None = None
    slo_attainment: float | None = None
    goodput_requests_s: float | None = None
    goodput_tok_s: float | None = None
    mean_concurrency: float | None = None
    max_concurrency: int | None = None


class PowerMetrics(Record):
    """Computed by `core.telemetry`. A figure over all GPUs is None unless every one was read."""

    power_w: float | None = None
    """Of all GPUs together, as the mean over the cell."""
    energy_j: float | None = None
    gpu_memory_gib: float | None = None
    """The most that one GPU had in use."""
    gpu_clock_mhz: float | None = None
    """The mean of the slowest GPU."""
    gpu_temperature_c: float | None = None
    """The highest."""
    host_memory_gib: float | None = None
    """The most that one node had in use."""


class CellRecord(Record):
    key: CellKey
    launch: int
    started_at: datetime
    prompts_sha256: str
    metrics: CellMetrics
    excluded_by: str | None = UNGATED
    """Why the cell is not trusted."""
    client: ClientUsage | None = None
    power: PowerMetrics = PowerMetrics()
    samples: int = 0
    """Rows in its telemetry file. With none, there is no file."""

    def value(self, metric: str) -> float | None:
        """By its name in the `cells` view."""
        if metric == "joules_per_token":
            energy_j, tokens = self.power.energy_j, self.metrics.output_tokens_total
            return energy_j / tokens if energy_j and tokens else None
        owner = self.power if metric in PowerMetrics.model_fields else self.metrics
        found: float | None = getattr(owner, metric)
        return found

    @property
    def seen(self) -> Seen:
        """What the schedule needs to know of it, long before it is gated."""
        metrics = self.metrics
        limited = self.client and client_limit(self.client, metrics)
        return Seen(
            duration_s=metrics.duration_s or 0,
            output_tok_s=None if limited or metrics.failed_requests else metrics.output_tok_s,
            slo_attainment=None if limited else metrics.slo_attainment,
        )

    @property
    def trusted(self) -> bool:
        return self.excluded_by is None


class SkippedCell(Record):
    key: CellKey
    reason: str


class CheckRecord(Record):
    arm: str
    launch: int
    name: str
    outcome: Outcome
    metric: str | None = None
    observed: float | None = None
    limit: float | None = None
    positions: int | None = None
    mean_kl: float | None = None
    top1_agreement: float | None = None
    reason: str | None = None


class GateRecord(Record):
    """One gate on one cell, or on the run. A failure has a record for each broken expectation."""

    name: str
    cell: CellKey | None = None
    outcome: Outcome
    expectation: str | None = None
    observed: str | None = None
    limit: str | None = None
    reason: str | None = None


class ProbeRecord(Record):
    """What a fix's probe and self-test found, before any launch."""

    arm: str
    name: FixName
    verdict: Literal["needed", "upstream", "not_applicable", "failed"]
    evidence: str
    hash: str | None
    traceback: str | None = None
    """Where it failed, so that nobody has to rent the node again to find out."""


class FixRecord(Record):
    """A fix in one launch, as all of its schedulers reported it."""

    arm: str
    launch: int
    name: str
    state: Literal["applied", "upstream", "not_applicable", "failed"]
    hash: str | None
    calls: int | None
    """Over all ranks. Upstream's own code is not counted."""
    rank_calls: tuple[int, ...] = ()
    evidence: str
    kernel: str | None = None
    """The fast kernel that AITER says it loaded."""


class LaunchRecord(Record):
    """One start of a server. A resumed arm has several."""

    number: int
    arm: str
    started_at: datetime
    command: list[str]
    env: dict[str, str]
    startup_s: float | None = None
    error: str | None = None


class EngineRecord(Record):
    """The engine as read inside its own interpreter, beside what it should be."""

    runtime: str
    python: str | None = None
    plugin_sha256: str | None = None
    installed: dict[str, str]
    locked: dict[str, str] = {}
    """Empty unless the pin is a package list."""
    image: str | None = None
    """With its digest."""
    versions: dict[str, str] = {}
    """Of what is no Python package, or has no telling version: `rocm`, `cuda`, `aiter`."""
    variables: dict[str, str] = {}
    """SGLang's and AITER's, as the environment sets them."""
    unverified: tuple[str, ...] = ()

    @property
    def pinned(self) -> bool:
        return not self.unverified

    @property
    def differences(self) -> list[str]:
        return [
            f"{name} is {self.installed.get(name, 'missing')}, "
            f"but the lock says {self.locked.get(name, 'nothing of it')}"
            for name in sorted(self.installed.keys() | self.locked.keys())
            if self.locked and self.installed.get(name) != self.locked.get(name)
        ]


class WeightsRecord(Record):
    path: str
    revision: str | None
    """The Hugging Face commit. A local folder has none."""
    sha256: str | None
    """Over the name and content of every file that the engine reads. An endpoint's is unknown."""
    tokenizer_sha256: str
    size_bytes: int | None
    vocab_size: int


class GpuRecord(Record):
    """One GPU, as its driver describes it. What cannot be read is None."""

    name: str
    pci_id: str | None = None
    architecture: str | None = None
    memory_gib: float | None = None
    free_memory_gib: float | None = None
    driver: str | None = None


class NodeRecord(Record):
    cpu_model: str
    cpu_cores: int
    memory_gib: float
    gpus: tuple[GpuRecord, ...] = ()
    has_rdma: bool = False


class MachineRecord(Record):
    """The hardware in use, as read from it. An endpoint's cannot be read, so it has no counts."""

    accelerator: str
    gpu_count: int | None = None
    node_count: int | None = None
    nodes: tuple[NodeRecord, ...] = ()
    """In the order of their ranks."""


class Identity(Record):
    """See `core.identity`."""

    fingerprint: str
    series: str
    parts: dict[str, JsonValue]


def without_failed_fixes(recipe: Recipe, probes: Iterable[ProbeRecord]) -> Recipe:
    """The recipe as it is launched: a fix that failed takes its flags and variables along."""
    arms = dict(recipe.arms)
    for probe in probes:
        if probe.verdict == "failed":
            fixes = arms[probe.arm].fixes | {probe.name: Settings()}
            arms[probe.arm] = arms[probe.arm].model_copy(update={"fixes": fixes})
    return recipe.model_copy(update={"arms": arms})


class RunRecord(Record):
    format_version: int = FORMAT_VERSION
    run_id: str
    k3repro_version: str
    origin: Literal["measured", "imported"] = "measured"
    status: Status = "running"
    started_at: datetime
    finished_at: datetime | None = None
    error: str | None = None
    recipe: Recipe
    machine: MachineRecord
    engine: EngineRecord | None = None
    weights: WeightsRecord | None = None
    draft_weights: WeightsRecord | None = None
    identity: Identity | None = None
    probes: tuple[ProbeRecord, ...] = ()
    launches: tuple[LaunchRecord, ...] = ()
    fixes: tuple[FixRecord, ...] = ()
    cells: tuple[CellRecord, ...] = ()
    skipped_cells: tuple[SkippedCell, ...] = ()
    checks: tuple[CheckRecord, ...] = ()
    gates: tuple[GateRecord, ...] = ()

    @property
    def finished(self) -> bool:
        """It ran to its end, and never changes again."""
        return self.status in ("valid", "quarantined")

    def pending_cells(self, arm: str) -> list[CellKey]:
        """Those that are known by now. Measuring one can bring up others."""
        if self.recipe.arms[arm].expect_failure:
            return []
        seen = self.seen
        return [key for key in planned_cells(arm, self.recipe.workloads, seen) if key not in seen]

    @property
    def seen(self) -> dict[CellKey, Seen]:
        skipped = {cell.key: Seen() for cell in self.skipped_cells}
        return skipped | {cell.key: cell.seen for cell in self.cells}

    @property
    def prompts_sha256(self) -> str | None:
        """Equal for two runs that timed the same cells with the same tokens."""
        hashes = {str(cell.key): cell.prompts_sha256 for cell in self.cells}
        return json_sha256(hashes) if hashes else None

    @property
    def wrong_arms(self) -> set[str]:
        """Those that failed a check. Another launch could add no trusted cell to them."""
        return {check.arm for check in self.checks if check.outcome == "failed"}

    @property
    def pending_arms(self) -> list[str]:
        shown = {check.arm for check in self.checks if check.name == EXPECTED_FAILURE}
        return [
            arm
            for arm in self.recipe.arm_order
            if (self.pending_cells(arm) or self.recipe.arms[arm].expect_failure)
            and arm not in self.wrong_arms | shown
        ]

    @property
    def served_recipe(self) -> Recipe:
        return without_failed_fixes(self.recipe, self.probes)

    def why_arm_cannot_run(self, arm: str) -> str | None:
        served = self.served_recipe
        for probe in self.probes:
            if (probe.arm, probe.verdict) != (arm, "failed"):
                continue
            cause = f"fix {probe.name} failed: {probe.evidence}"
            if not self.recipe.arms[arm].can_run_without(probe.name):
                return cause
            for other, spec in served.arms.items():
                same_fixes = spec.fixes.keys() == served.arms[arm].fixes.keys() - {probe.name}
                if same_fixes and served.settings(other) == served.settings(arm):
                    return f"{cause}; without it, this arm would only repeat arm {other}"
        return None

    @property
    def resumable(self) -> bool:
        only_wrong_arms_lack_cells = not self.pending_arms and any(
            map(self.pending_cells, self.wrong_arms)
        )
        return self.status in ("failed", "interrupted") and not only_wrong_arms_lack_cells
