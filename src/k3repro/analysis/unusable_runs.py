"""Drawing one conclusion from several runs, of which any may be unusable."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from k3repro.core.errors import DamagedRun
from k3repro.core.progress import log
from k3repro.core.records import RunRecord
from k3repro.warehouse.folder import NO_RUNS_FAULT, failure_of

_Found = TypeVar("_Found")
_Conclude = Callable[[list[RunRecord]], _Found]


def from_usable(
    conclude: _Conclude[_Found], runs: Sequence[RunRecord], *, named: bool = False
) -> _Found:
    """What the runs give, less each one that makes it fail, which a warning names.

    A run that the user `named` is never left out: it is an error. A failure that also comes
    with no runs, as that of a bad option does, is raised as it is.
    """
    try:
        return conclude(list(runs))
    except NO_RUNS_FAULT:
        raise
    except Exception:
        if not (unusable := _unusable(conclude, runs)):
            raise
    for run_id, error in unusable.items():
        problem = f"run {run_id} cannot be used: {failure_of(error)}"
        if named:
            raise DamagedRun(problem) from error
        log.warning("Set aside: %s", problem)
    return conclude([run for run in runs if run.run_id not in unusable])


def _unusable(conclude: _Conclude[object], runs: Sequence[RunRecord]) -> dict[str, Exception]:
    """Two runs may fail only together, as in a ratio. Then one's own and the older one stay."""
    if _failure(conclude, []):
        return {}
    kept: list[RunRecord] = []
    unusable = {}
    for run in sorted(runs, key=lambda run: (run.shared, run.origin != "measured", run.run_id)):
        if error := _failure(conclude, [*kept, run]):
            unusable[run.run_id] = error
        else:
            kept.append(run)
    return unusable


def _failure(conclude: _Conclude[object], runs: list[RunRecord]) -> Exception | None:
    try:
        conclude(runs)
    except NO_RUNS_FAULT:
        raise
    except Exception as error:
        return error
    return None
