"""k3repro's plugin in SGLang: what a launch loads of it, and what it reports from each process."""

import contextlib
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from k3repro.core.errors import ServerError
from k3repro.core.record_base import Record
from k3repro.core.records import FixRecord, LaunchRecord, ProbeRecord
from k3repro.core.specs import FixName, Recipe
from k3repro.engines.sglang.flags import simulation_problem

# AITER prints one of these, by its version, when it first runs the kernel. SGLang's own line about
# padding proves nothing.
_KERNEL_LOADED = {
    "mla-head-pad": re.compile(r"(?:LoadKernel|hipModuleLoad): .{0,500}?(mla_pfl_\w+)")
}


class _FixReport(Record):
    state: str
    error: str | None
    hash: str
    calls: int


class _Report(Record):
    scheduler: bool
    variables: list[str]
    fixes: dict[str, _FixReport]


def loaded_files(recipe: Recipe) -> list[str]:
    """Below `environments/engine`. Its jobs run apart from any server, and decide no figure."""
    fixes = {name.replace("-", "_") for arm in recipe.arms.values() for name in arm.fixes}
    packages = [f"fixes/{name}" for name in sorted(fixes)]
    packages += ["cpu"] if recipe.environment.vendor == "cpu" else []
    return ["__init__.py", "plugin.py", "fixes/*.py", *(f"{one}/**/*.py" for one in packages)]


def verdicts_for_server(verdicts: Mapping[FixName, str]) -> dict[str, str]:
    """The variable that tells each scheduler what to apply."""
    return {"K3REPRO_FIXES": json.dumps(verdicts)} if verdicts else {}


@dataclass(frozen=True)
class Reports:
    launch: LaunchRecord
    probes: Sequence[ProbeRecord]
    folders: Sequence[Path]
    """One for each node."""
    schedulers_per_node: int
    log_path: Path
    lag_s: float
    """How late a report may show."""

    def require_no_failure(self) -> None:
        """Cheap enough to call during the load, which it can so cut short."""
        for report in self._all():
            for name in report.variables:
                if problem := simulation_problem(name):
                    raise ServerError(f"the server runs with {name}: {problem}")
            for name, fix in report.fixes.items():
                if fix.error:
                    raise ServerError(f"fix {name} failed in a scheduler: {fix.error}")

    def require_complete(self) -> None:
        """Every scheduler must have loaded the plugin, and with it the arm's fixes."""
        self._await(lambda: self._short_node() is None)
        self.require_no_failure()
        if (node := self._short_node()) is not None:
            raise ServerError(
                f"the k3repro plugin loaded in {len(self._schedulers(self.folders[node]))} of the "
                f'{self.schedulers_per_node} schedulers on node {node}; look for "plugin" in the '
                "log, and unset SGLANG_PLUGINS if it is set"
            )

    def await_calls(self) -> None:
        def all_ran() -> bool:
            return all(
                fix.calls for fix in map(self._record, self.probes) if fix.state == "applied"
            )

        self._await(all_ran)

    def records(self) -> list[FixRecord]:
        """A server that never started says nothing about the fixes whose probes passed."""
        started = self.log_path.exists()
        return [
            self._record(probe).model_copy(update={"kernel": self._kernel(probe.name)})
            for probe in self.probes
            if started or probe.verdict == "failed"
        ]

    def _record(self, probe: ProbeRecord) -> FixRecord:
        """From the reports alone, so that polling it never reads the server's log."""
        record = partial(
            FixRecord,
            arm=self.launch.arm,
            launch=self.launch.number,
            name=probe.name,
            hash=probe.hash,
        )
        if probe.verdict != "needed":
            return record(state=probe.verdict, calls=None, evidence=probe.evidence)
        ranks = [r.fixes[probe.name] for r in self._all() if probe.name in r.fixes]
        expected = self.schedulers_per_node * len(self.folders)
        applied = len(ranks) >= expected and all(rank.state == "applied" for rank in ranks)
        seen = probe.evidence if applied else f"{len(ranks)} of {expected} schedulers reported it"
        return record(
            state="applied" if applied else "failed",
            calls=sum(rank.calls for rank in ranks),
            rank_calls=tuple(rank.calls for rank in ranks),
            evidence=next((rank.error for rank in ranks if rank.error), seen),
        )

    def _kernel(self, name: str) -> str | None:
        if name not in _KERNEL_LOADED or not self.log_path.exists():
            return None
        with self.log_path.open(errors="replace") as lines:
            found = next(filter(None, map(_KERNEL_LOADED[name].search, lines)), None)
        return found[1] if found else None

    def _short_node(self) -> int | None:
        counts = (len(self._schedulers(folder)) for folder in self.folders)
        return next((n for n, count in enumerate(counts) if count < self.schedulers_per_node), None)

    def _schedulers(self, folder: Path) -> list[_Report]:
        names = {probe.name for probe in self.probes}
        return [r for r in _read(folder) if r.scheduler and r.fixes.keys() == names]

    def _all(self) -> list[_Report]:
        return [report for folder in self.folders for report in _read(folder)]

    def _await(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self.lag_s
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.2)


def _read(folder: Path) -> list[_Report]:
    reports = []
    for path in sorted(folder.glob("*.json")):
        # On NFS, a file that its writer has just replaced can be stale for a moment.
        with contextlib.suppress(OSError):
            reports.append(_Report.model_validate_json(path.read_bytes()))
    return reports
