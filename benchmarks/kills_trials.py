"""One kill and its aftermath, in each of the four phases."""

import contextlib
import json
import random
import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import Path

import psutil

from benchmarks.kills_checks import Ledger, half_runs, survivors
from benchmarks.kills_victim import Aim, Ending, Mark, command

CELLS = 2
_SETTINGS = ("workloads.sweep.concurrency=[1, 2]", "checks.logits.under_load=false")
_LONGEST_DELAY_S = 1.0


@dataclass(frozen=True)
class Target:
    """A command, and the marks at which a rehearsal of it stopped."""

    arguments: Sequence[object]
    marks: list[Mark]

    def draw(self, generator: random.Random, at_a_write: bool) -> Aim:
        """Every kind of step is as likely as another, however short or rare it is."""
        gaps_s: dict[str, list[float]] = {}
        for mark, following in pairwise(self.marks):
            if mark.is_write == at_a_write and not mark.kind.startswith("..."):
                gaps_s.setdefault(mark.kind, []).append(following.after_s)
        kind = generator.choice(sorted(gaps_s))
        index, share = generator.randrange(len(gaps_s[kind])), generator.random()
        exactly, keepers_too = (generator.random() < 0.5 for _ in range(2))
        delay_s = 0 if exactly and at_a_write else min(_LONGEST_DELAY_S, gaps_s[kind][index])
        return Aim(kind, index + 1, share * delay_s, keepers_too)

    def draw_by_time(self, generator: random.Random) -> Aim:
        """For a command whose work lies between its marks, inside DuckDB."""
        first, *later = dropwhile(lambda mark: not mark.is_write, self.marks)
        return Aim(first.kind, delay_s=generator.uniform(0, sum(mark.after_s for mark in later)))


class Trials:
    """Runs gather in one home, so that a later kill can be seen to harm an earlier run."""

    def __init__(self, folder: Path, recipe: Path, generator: random.Random) -> None:
        self._folder, self._generator = folder, generator
        self.ledger = Ledger(folder / "home")
        self.faults: list[str] = []
        self._pids = recipe.with_name("pids")
        home, early, late = folder / "home", folder / "early.zip", folder / "late.zip"

        def export_early_stage(mark: Mark) -> None:
            if mark.text.startswith("Measuring baseline/sweep c=2"):
                _rehearse(
                    shutil.copytree(home, folder / "early"), ["export", "latest", "-o", early]
                )

        run = ["run", recipe, *(word for one in _SETTINGS for word in ("--set", one))]
        self._run = _rehearse(home, run, export_early_stage)
        _rehearse(home, ["export", "latest", "-o", late])
        # An import adds a run to the first of these homes, and replaces one in the second.
        _rehearse(folder / "empty", ["rebuild"])
        _rehearse(folder / "importer", ["import", early])
        self._import = _rehearse(self._copy_of("importer").home, ["import", late])
        self._rebuild = _rehearse(home, ["rebuild"])
        self.ledger.note_files()

    def running(self) -> Iterator[str]:
        return self._kill_a_run(at_a_write=False)

    def storing(self) -> Iterator[str]:
        return self._kill_a_run(at_a_write=True)

    def importing(self) -> Iterator[str]:
        ledger = self._copy_of(self._generator.choice(["empty", "importer", "importer"]))
        aim = self._import.draw(self._generator, at_a_write=True)
        if not (yield from self._kill(ledger, self._import, aim)).killed:
            return
        self.faults += half_runs(ledger.home)
        self._then(ledger, ["list"])
        self._then(ledger, self._import.arguments)
        self._require_valid(ledger.home, runs=1)

    def rebuilding(self) -> Iterator[str]:
        aim = self._rebuild.draw_by_time(self._generator)
        if (yield from self._kill(self.ledger, self._rebuild, aim)).killed:
            self._then(self.ledger, [self._generator.choice(["list", "rebuild"])])

    def _kill_a_run(self, at_a_write: bool) -> Iterator[str]:
        home = self.ledger.home
        earlier = set(home.glob("runs/[!.]*"))
        shutil.rmtree(self._pids, ignore_errors=True)
        aim = self._run.draw(self._generator, at_a_write)
        ending = yield from self._kill(self.ledger, self._run, aim, at_a_write)
        # The fake engine's schedulers leave the process tree, as the worst real ones do.
        for path in self._pids.glob("*"):
            with contextlib.suppress(psutil.Error):
                if str(self._pids) in (process := psutil.Process(int(path.name))).cmdline():
                    ending.orphans.append(process)
        made = set(home.glob("runs/[!.]*")) - earlier
        status = [_record(folder)["status"] for folder in made]
        if self._generator.random() < 0.5 or status == ["valid"]:
            self._then(self.ledger, ["list"])
        if status != ["valid"]:
            arguments = ["run", "--resume", made.pop().name] if made else self._run.arguments
            self._then(self.ledger, arguments, ending.orphans)
        self.faults += survivors(ending.orphans)
        self._require_valid(home, runs=len(earlier) + 1)

    def _kill(
        self, ledger: Ledger, target: Target, aim: Aim, at_a_write: bool = True
    ) -> Generator[str, None, Ending]:
        """Yields where the kill landed, unless the command ended first."""
        ending = command(ledger.home, target.arguments, aim)
        ledger.note_announced(mark.text for mark in ending.marks)
        ledger.note_files()
        self.faults += ledger.warehouse_faults(up_to_date=False)
        if ending.killed:
            keepers = ", with its keeper" if aim.keepers_too and ending.orphans else ""
            marks = [mark for mark in ending.marks if at_a_write or not mark.is_write]
            half = ", with a file half written" if any(ledger.home.rglob(".*.partial")) else ""
            yield f'{"after" if aim.delay_s else "at"} "{marks[-1].kind}"{keepers}{half}'
        else:
            self.faults += _failure(target.arguments, ending)
        return ending

    def _then(
        self, ledger: Ledger, arguments: Sequence[object], orphans: Sequence[psutil.Process] = ()
    ) -> None:
        def on_mark(mark: Mark) -> None:
            if mark.kind in ("Run RUN", "Resuming RUN"):
                self.faults += survivors(orphans)

        ending = command(ledger.home, arguments, on_mark=on_mark)
        ledger.note_announced(mark.text for mark in ending.marks)
        ledger.note_files()
        self.faults += _failure(arguments, ending)
        self.faults += (*ledger.losses(), *ledger.warehouse_faults(up_to_date=True))
        self.faults += half_runs(ledger.home)

    def _require_valid(self, home: Path, runs: int) -> None:
        found = [_record(folder) for folder in sorted(home.glob("runs/[!.]*"))]
        states = [(run["status"], len(run["cells"])) for run in found]
        if states != [("valid", CELLS)] * runs:
            self.faults.append(f"not {runs} valid runs of {CELLS} cells, but {states}")

    def _copy_of(self, home: str) -> Ledger:
        shutil.rmtree(self._folder / "copy", ignore_errors=True)
        ledger = Ledger(shutil.copytree(self._folder / home, self._folder / "copy"))
        ledger.note_files()
        return ledger


def _record(folder: Path) -> dict:
    return json.loads((folder / "run.json").read_text())


def _failure(arguments: Sequence[object], ending: Ending) -> list[str]:
    said = f"`{arguments[0]}` ended with {ending.exit_code}: {ending.output[-400:].strip()}"
    return [said] if ending.exit_code else []


def _rehearse(
    home: Path, arguments: Sequence[object], on_mark: Callable[[Mark], None] = lambda _: None
) -> Target:
    ending = command(home, arguments, on_mark=on_mark)
    for failure in _failure(arguments, ending):
        raise SystemExit(f"with no kill, {failure}")
    return Target(arguments, ending.marks)
