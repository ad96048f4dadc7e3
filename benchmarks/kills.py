"""SIGKILL at random points of running, storing, importing and rebuilding, with the fake engine.

It then kills runs of two wrong servers at every point of their checks.

It exits with 1 if a finished cell is lost, the warehouse does not open, an engine outlives the
next start, the work cannot be finished, or a wrong server's cell is trusted. The seed fixes the
draws, but not the machine's timing.

Run it from the repository's root: python -m benchmarks.kills
"""

import argparse
import gc
import importlib
import os
import random
import sys
import tempfile
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

from benchmarks.kills_trials import Trials
from benchmarks.kills_wrong import FAULTS, WrongServer
from tests.doubles import fake_engine

PHASES = ("running", "importing", "rebuilding", "storing") * 2 + ("running", "storing")


def isolate(folder: Path, cache: Path | None) -> None:
    """From the user's runs, locks and Prefect server. Prefect reads this when it is imported."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    fake_engine.write_wheels(folder / "wheels")
    os.environ |= fake_engine.install_env(folder / "wheels") | {
        "K3REPRO_CACHE": str(cache or folder / "cache"),
        "K3REPRO_LOCK_DIR": str(folder / "locks"),
        "PREFECT_HOME": str(folder / "prefect"),
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    }


def report(found: list[str], line: str) -> int:
    faults = dict.fromkeys(found)
    found.clear()
    print(f"{'FAIL' if faults else 'ok':4} {line}", *faults, sep="\n       ", flush=True)
    return len(faults)


def kill(trials: Trials, kills: int, plant_loss: bool) -> int:
    phases, violations = list(islice(cycle(PHASES), kills)), 0
    for number, phase in enumerate(phases, 1):
        # A command that ended before its kill does not count.
        while not (landed := list(getattr(trials, phase)())):
            pass
        violations += report(trials.faults, f"{number:2} {phase:10} {landed[0]}")
    if plant_loss:
        min(trials.ledger.home.glob("runs/*/cells/*/*.parquet")).unlink()
    trials.faults += trials.ledger.losses()
    violations += report(trials.faults, "every cell that was ever finished")
    counts = ", ".join(f"{count} {phase}" for phase, count in Counter(phases).items())
    print(f"{kills} kills ({counts}); violations: {violations}")
    return violations


def kill_in_checks(folder: Path, recipe: Path, generator: random.Random, most: int | None) -> int:
    kills = violations = 0
    for fault in FAULTS:
        server = WrongServer(folder, recipe, fault)
        aims = list(server.aims(generator))
        if not (checks := [aim for aim in aims if aim.kind.startswith(("Checking", "Asking"))]):
            raise SystemExit(f"no progress line of {fault} was recognised as a check")
        for aim in checks[-most:] if most else aims:
            where = f'{fault}: at "{aim.kind}", number {aim.occurrence}'
            violations += report(list(server.faults_after(aim)), where)
            kills += 1
    print(f"{kills} kills of wrong servers; violations: {violations}")
    return violations


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--last-checks", type=int, help="only so many checks of a wrong server")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="keeps the fake engine and Prefect's database")
    parser.add_argument("--plant-loss", action="store_true", help="delete a cell, to see it named")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="k3repro-kills-") as name:
        folder = Path(name)
        isolate(folder, options.cache)
        from k3repro.flows.support.prefect_api import api_for_one_run

        # Imported once here, rather than by each forked command.
        for module in ("flows.reproduce", "tasks.share.result_files", "expectations.runner"):
            importlib.import_module(f"k3repro.{module}")
        gc.freeze()  # Or each command's collector would copy all of that memory.
        with api_for_one_run():
            recipe, generator = fake_engine.write_recipe(folder), random.Random(options.seed)
            violations = kill(Trials(folder, recipe, generator), options.kills, options.plant_loss)
            violations += kill_in_checks(folder, recipe, generator, options.last_checks)
    print(f"{sum(os.times()[:4]):.0f} s of CPU")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
