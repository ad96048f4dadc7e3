"""A search in progress. Its trials are stored runs, and so it needs no journal of its own."""

import io
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from k3repro.analysis.budget import require_enough
from k3repro.analysis.table import NOTHING, Table, figure
from k3repro.analysis.tuning.search import CONFIRMATIONS, Candidate, Changes, Result
from k3repro.analysis.tuning.trials import (
    METRICS,
    is_conclusive,
    is_cut_short,
    result_of,
    with_changes,
)
from k3repro.core.engine_flags import Scalar
from k3repro.core.errors import BadInput, UntrustedResult
from k3repro.core.files import write_atomically
from k3repro.core.identity import recipe_parts
from k3repro.core.progress import log
from k3repro.core.records import MachineRecord, RunRecord
from k3repro.core.specs import Recipe
from k3repro.core.statistics import Interval
from k3repro.core.tuning import Goal
from k3repro.tasks.store.refresh import current_warehouse
from k3repro.tasks.tune.order import SearchOrder
from k3repro.warehouse.folder import RunFolder, readable_runs, run_folders
from k3repro.warehouse.query import reading

_LONGEST_NAME = 58
_MOST_LAUNCH_TIMES = 4
"""Under a budget, a candidate that takes this many times as long as the others has lost."""
_CONFIRMING = 1.25
"""A confirmation has one more repeat, and takes about this many times as long."""


@dataclass(frozen=True)
class TrialRow:
    purpose: str
    changes: dict[str, Scalar]
    value: float | None
    lost: str | None
    run_id: str | None
    """None if it was ruled out without a launch."""


@dataclass(frozen=True)
class Tuned:
    search: str
    arm: str
    metric: str
    changes: dict[str, Scalar]
    """Empty if the start stays."""
    gain: Interval | None
    """Of the best candidate over the start, on fresh launches with fresh prompts."""
    trials: list[TrialRow]
    untried: dict[str, list[Scalar]]
    """What the budget had no room for."""
    path: str
    unconfirmed: str | None = None
    """Why the leading candidate, or the start, could not be measured again."""
    checked: bool = True
    """Whether the trials' output was checked."""

    @property
    def answer(self) -> str:
        return self._outcome + ("" if self.checked else " No trial's output was checked.")

    @property
    def _outcome(self) -> str:
        if self.unconfirmed:
            return (
                "The start stays: a candidate led, but its confirmation was lost "
                f"({self.unconfirmed}). The same command tries that again."
            )
        if not (gain := self.gain):
            return f"The start stays: no candidate was shown to give more {self.metric}."
        low, high = (gain.low or 0) - 1, (gain.high or 0) - 1
        size = f"{gain.mean - 1:+.1%} {self.metric} (95%: {low:+.1%} to {high:+.1%})"
        if not self.changes:
            return f"The start stays: on a fresh launch, the best candidate gave only {size}."
        return f"{shown(self.changes)} gives {size}, confirmed on fresh launches and prompts."

    @property
    def table(self) -> Table:
        rows = [
            [t.purpose, shown(t.changes), figure(t.value), t.lost or NOTHING, t.run_id or NOTHING]
            for t in self.trials
        ]
        columns = ["trial", "changes", self.metric, "lost because", "run"]
        return Table(f"Search {self.search}", columns, rows).without_empty_columns()


def shown(changes: Changes) -> str:
    return ", ".join(f"{flag}={value}" for flag, value in changes.items()) or NOTHING


class Session:
    def __init__(self, order: SearchOrder, home: Path, machine: MachineRecord) -> None:
        self._order, self._search, self._began = order, order.search(), time.monotonic()
        hardware = recipe_parts(order.recipe, machine)["hardware"]
        trials = _stored_trials(home, order.id)
        own = [
            run for run in trials if recipe_parts(run.recipe, run.machine)["hardware"] == hardware
        ]
        self._stored = _reusable(own, order.goal)
        self._is_spent = False
        self._start: RunRecord | None = None
        self._durations_s: list[float] = []

    def candidates(self) -> Iterator[Candidate]:
        """Those that need a launch. Each must be given its run or its refusal before the next."""
        while candidate := self._next():
            if run := self._stored_run(candidate):
                log.info("%s was measured in run %s", self.title(candidate), run.run_id)
                self.add(candidate, run)
            elif candidate.flag and not _is_affordable(self.recipe_of(candidate)):
                self._is_spent = True
            else:
                yield candidate

    def title(self, candidate: Candidate) -> str:
        number = len(self._search.history) + 1
        return f"Trial {number} ({candidate.purpose}: {shown(candidate.changes)})"

    def recipe_of(self, candidate: Candidate) -> Recipe:
        """A candidate that hangs must not take the time of the confirmation."""
        recipe, left_s = self._order.trial(candidate), self._left_s
        server = recipe.server.model_copy(update={"relaunches": 0})
        spare_s = max(1, min(left_s - self._confirming_s, self._longest_s))
        budget = f"{spare_s:.0f}s" if candidate.flag and left_s < math.inf else None
        warm = recipe.expected.model_copy(update={"load_s": recipe.expected.warm_load_s})
        expected = warm if self._start else recipe.expected
        return recipe.model_copy(update={"server": server, "budget": budget, "expected": expected})

    def add(self, candidate: Candidate, run: RunRecord) -> None:
        is_start = candidate.purpose == "start"
        result = result_of(run, self._order.goal, None if is_start else self._start)
        if candidate.flag and is_cut_short(run):
            if not self._has_overrun(run):
                log.info("%s: the budget cut it short, so it stays untried", self.title(candidate))
                self._is_spent = True
                return
            result = Result(lost="it took far longer than the others", run_id=run.run_id)
        if is_start:
            if result.lost:
                raise UntrustedResult(
                    f"the recipe as it is gives nothing to beat, in run {run.run_id}: {result.lost}"
                )
            self._start = run
        if run.finished_at and not result.lost:
            self._durations_s.append((run.finished_at - run.started_at).total_seconds())
        self._note(candidate, result)

    def add_refusal(self, candidate: Candidate, error: Exception) -> None:
        self._note(candidate, Result(lost=str(error).partition("\n")[0]))

    def finish(self, path: Path) -> Tuned:
        search, order = self._search, self._order
        trials = [
            TrialRow(one.purpose, {**one.changes}, result.mean or None, result.lost, result.run_id)
            for one, result in search.history
        ]
        metric, winner = METRICS[order.goal], {**search.winner}
        checks = order.trial(Candidate("start", {})).checks
        tuned = Tuned(
            order.id,
            order.arm,
            metric,
            winner,
            search.gain,
            trials,
            search.untried,
            str(path),
            unconfirmed=search.why_unconfirmed,
            checked=bool(checks.logits or checks.accuracy),
        )
        measured = [] if tuned.unconfirmed else [c for c, result in search.history if result.mean]
        tried = {one.flag for one in measured if one.flag}
        recipe = with_changes(order.recipe, order.arm, winner, sorted(tried))
        name = f"{recipe.name.removesuffix('-tuned')[:_LONGEST_NAME]}-tuned"
        header = [f"Written by `k3repro tune`, search {order.id}.", tuned.answer]
        header.append("`sources` says who chose each flag, and `tuned` there means this search.")
        write_recipe(path, recipe.model_copy(update={"name": name}), header)
        return tuned

    def _next(self) -> Candidate | None:
        """What an earlier attempt has measured costs no time."""
        if self._stored and (free := self._search.next()) and self._stored_run(free):
            return free
        left = CONFIRMATIONS + (self._left_s - self._confirming_s) / max(1, self._launch_s)
        return self._search.next(min(left, CONFIRMATIONS) if self._is_spent else left)

    def _stored_run(self, candidate: Candidate) -> RunRecord | None:
        """The start's confirmation counts only beside the winner's that it followed."""
        if candidate.purpose == "confirm-start":
            last = self._search.history[-1][1].run_id
            return next((b for a, b in pairwise(self._stored) if a.run_id == last), None)
        asked = self._order.trial(candidate).trial
        own = (run for run in self._stored if run.recipe.trial == asked)
        return next((run for run in own if not is_cut_short(run) or self._has_overrun(run)), None)

    def _has_overrun(self, run: RunRecord) -> bool:
        return (run.recipe.budget_s or 0) + 1 >= self._longest_s

    def _note(self, candidate: Candidate, result: Result) -> None:
        outcome = f"lost, as {result.lost}" if result.lost else figure(result.mean)
        log.info("%s: %s", self.title(candidate), outcome)
        self._search.add(candidate, result)

    @property
    def _left_s(self) -> float:
        return (self._order.budget_s or math.inf) - (time.monotonic() - self._began)

    @property
    def _confirming_s(self) -> float:
        return CONFIRMATIONS * _CONFIRMING * self._launch_s

    @property
    def _longest_s(self) -> float:
        return _MOST_LAUNCH_TIMES * self._launch_s or math.inf

    @property
    def _launch_s(self) -> float:
        """The first also loads from cold disks, and may download."""
        if later := self._durations_s[1:]:
            return fmean(later)
        first_s = self._durations_s[0] if self._durations_s else 0
        one_s, two_s = self._order.expected_s(1), self._order.expected_s(2)
        return min(first_s, two_s - one_s) if one_s and two_s else first_s


def write_recipe(path: Path, recipe: Recipe, comments: list[str] | None = None) -> None:
    """Whole, so that it means the same whatever becomes of the recipe that it came from."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 2**20
    yaml.representer.sort_base_mapping_type_on_output = False  # Arms run in their order.
    short = recipe.model_dump(mode="json", exclude_defaults=True)
    yaml.dump(_with_sourced(short, recipe.model_dump(mode="json")), text)
    header = "".join(f"# {' '.join(line.split())}\n" for line in comments or ())
    write_atomically(path, (header + text.getvalue()).encode())


def _with_sourced(short: Any, whole: Any) -> Any:
    """A key that is left out for being the default would lose its source."""
    if not (isinstance(short, dict) and isinstance(whole, dict)):
        return short
    sourced = {key: whole[key] for key in whole.get("sources") or () if key in whole}
    kept = {key: _with_sourced(value, whole.get(key)) for key, value in short.items()}
    return kept | {key: value for key, value in sourced.items() if key not in kept}


def _is_affordable(trial: Recipe) -> bool:
    try:
        require_enough(trial)
    except BadInput:
        return False
    return True


def _reusable(runs: list[RunRecord], goal: Goal) -> list[RunRecord]:
    """A candidate's loss stands. A start or a confirmation that failed is made again.

    Two confirmations are compared, so they are kept only if one followed the other.
    """
    kept: list[tuple[str, RunRecord]] = []
    start = None
    for run in runs:
        purpose = run.recipe.trial.purpose if run.recipe.trial else ""
        if purpose == "try":
            kept += [(purpose, run)] if is_conclusive(run) or is_cut_short(run) else []
        elif is_conclusive(run) and not result_of(run, goal, start).lost:
            kept.append((purpose, run))
            start = start or run
    pairs = [(a, b) for (x, a), (y, b) in pairwise(kept) if (x, y) == ("confirm", "confirm-start")]
    return [*(run for purpose, run in kept if purpose in ("start", "try")), *chain(*pairs)]


def _stored_trials(home: Path, search: str) -> list[RunRecord]:
    if not run_folders(home):
        return []
    with current_warehouse(home) as path, reading(path) as db:
        sql = "SELECT run_id FROM runs WHERE search = $1 ORDER BY started_at"
        found = db.execute(sql, [search]).fetchall()
    runs = readable_runs(RunFolder(home / "runs" / run_id) for (run_id,) in found)
    return [run for run in runs if not run.shared]
