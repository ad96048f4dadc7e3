"""Which figures came from a degraded engine, and which of them that can explain."""

from collections.abc import Iterable

from k3repro.core.cell_records import CellRecord
from k3repro.core.fallbacks import FallbackRecord, Work
from k3repro.core.records import LaunchRecord, RunRecord
from k3repro.core.workloads import Workload

_FIRST_FORMAT_WITH_FALLBACKS = 3
_OF_PREFILL = ("ttft_p50_ms", "prefill_tok_s")
_OF_DECODE = ("tpot_p50_ms", "stream_tok_s")


def fallbacks_of(run: RunRecord) -> list[FallbackRecord]:
    if run.format_version >= _FIRST_FORMAT_WITH_FALLBACKS:
        return list(run.fallbacks)
    return [_lost_all_reduce(launch) for launch in run.launches if _lost_it(run, launch)]


def degradations(run: RunRecord, cells: Iterable[CellRecord]) -> tuple[FallbackRecord, ...]:
    """Of the launches that served these cells, each kind once."""
    launches = {cell.launch for cell in cells}
    found = (one for one in fallbacks_of(run) if one.kind == "degraded" and one.launch in launches)
    return tuple({one.name: one for one in found}.values())


def names(fallbacks: Iterable[FallbackRecord]) -> str | None:
    """As they stand beside a figure."""
    return ", ".join(dict.fromkeys(one.name for one in fallbacks)) or None


def work_timed(metric: str, workload: Workload, concurrency: int | None) -> set[Work]:
    """Among several streams, one's prefill holds up another's decoding, and the reverse."""
    decoding: set[Work] = {"decode", "sampling"} if workload.sampling.temperature else {"decode"}
    if metric == "accept_length":
        return set()
    if workload.output_tokens == 1 or (concurrency == 1 and metric in _OF_PREFILL):
        return {"prefill"}
    return decoding if concurrency == 1 and metric in _OF_DECODE else {"prefill", *decoding}


def _lost_it(run: RunRecord, launch: LaunchRecord) -> bool:
    """Formats 1 and 2 kept no fallbacks, but their one-node launches on ROCm all had this one."""
    if run.recipe.hardware.vendor != "amd" or launch.arm not in run.recipe.arms:
        return False
    return run.recipe.flag_rules.lost_all_reduce(run.recipe.settings(launch.arm).flags, launch.env)


def _lost_all_reduce(launch: LaunchRecord) -> FallbackRecord:
    return FallbackRecord(
        arm=launch.arm,
        launch=launch.number,
        name="no-custom-all-reduce",
        kind="degraded",
        says="an earlier k3repro gave it a file rendezvous, which AITER's all-reduce refuses",
        slows=("prefill", "decode"),
        lines=0,
        first_line="",
    )
