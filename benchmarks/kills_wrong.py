"""Kills during the checks of a server that is wrong, of which no cell may ever be trusted."""

import random
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.kills_checks import Ledger, half_runs, survivors, wrongly_trusted
from benchmarks.kills_victim import Aim, command
from tests.doubles.pupil import write_sums

FAULTS = ("wrong-in-a-crowd", "wrong-answers")
_STEPS = ("Checking", "Scoring", "Measuring", "Asking")
_UNTRUSTED = 1


class WrongServer:
    """It is right when it is idle. One fault shows only under load, and one only in its answers."""

    def __init__(self, folder: Path, recipe: Path, fault: str) -> None:
        self.fault, self._home = fault, folder / fault
        settings = (
            "workloads.sweep.concurrency=[1, 4]",
            f"checks.accuracy={{dataset: {write_sums(folder, 35)}, questions: 30, floor: 0.9}}",
            f"server.flags={{fault: {fault}, ttft-s: 0.05}}",
        )
        self._run = ["run", recipe, *(word for one in settings for word in ("--set", one))]
        ending = command(self._home, self._run)
        if ending.exit_code != _UNTRUSTED:
            raise SystemExit(f"with no kill, {fault} ended with {ending.exit_code}")
        self._marks = ending.marks

    def aims(self, generator: random.Random) -> Iterator[Aim]:
        """Within each step, and before each change to the record, from the first check on."""
        seen: Counter[str] = Counter()
        for mark in self._marks:
            if mark.kind.startswith("Stopping the server"):
                return
            seen[mark.kind] += 1
            if mark.kind.startswith(_STEPS):
                yield Aim(mark.kind, seen[mark.kind], generator.uniform(0, 0.05))
            is_checked = any(kind.startswith("Checking") for kind in seen)
            if is_checked and mark.kind.startswith("rename") and "run.json" in mark.kind:
                yield Aim(mark.kind, seen[mark.kind])

    def faults_after(self, aim: Aim) -> Iterator[str]:
        shutil.rmtree(self._home)
        ending, ledger = command(self._home, self._run, aim), Ledger(self._home)
        if not ending.killed:
            yield "the run ended before its kill"
            return
        ledger.note_announced(mark.text for mark in ending.marks)
        ledger.note_files()
        command(self._home, ["list"])
        yield from wrongly_trusted(self._home, "interrupted")
        resumed = command(self._home, ["run", "--resume", "latest"])
        if resumed.exit_code != _UNTRUSTED:
            yield f"the resume ended with {resumed.exit_code}: {resumed.output[-400:].strip()}"
        yield from wrongly_trusted(self._home, "quarantined")
        yield from (*half_runs(self._home), *ledger.losses(), *survivors(ending.orphans))
