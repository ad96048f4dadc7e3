"""The two ways to select runs that `select_runs` has replaced."""

from collections.abc import Sequence
from pathlib import Path

from k3repro.core.claims import Publication
from k3repro.core.records import RunRecord
from k3repro.tasks.store.selection import select_runs


def chosen_runs(
    home: Path, names: Sequence[str], publications: list[Publication], imported: bool = False
) -> list[RunRecord]:
    return select_runs(home, names, imported or bool(names), claims=publications)


def named_or_newest(home: Path, names: Sequence[str], imported: bool = False) -> list[RunRecord]:
    return select_runs(home, names, imported)
