"""Verdicts, costs and comparisons, drawn from a home's stored runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from k3repro.analysis.compare import Comparison, compare
from k3repro.analysis.cost.offers import CostTarget
from k3repro.analysis.cost.pricing import Costs, costs
from k3repro.analysis.unusable_runs import from_usable
from k3repro.analysis.verdicts.judging import Verdict, verdicts
from k3repro.analysis.verdicts.publications import load_publications
from k3repro.core.errors import BadInput
from k3repro.core.prices import Price
from k3repro.core.progress import log
from k3repro.core.records import RunRecord
from k3repro.tasks.store.selection import run_and_arm, select_runs


def judge_claims(
    home: Path, names: Sequence[str], claim_files: Sequence[Path], tolerance: float, imported: bool
) -> list[Verdict]:
    publications = load_publications(home, claim_files)
    named = bool(names)
    return from_usable(
        lambda usable: verdicts(usable, publications, tolerance, imported, named, any_engine=named),
        select_runs(home, names, imported, claims=publications),
        named=named,
    )


def price_runs(
    home: Path,
    names: Sequence[str],
    prices: Mapping[str, Price],
    target: CostTarget,
    *,
    utilisation: float | None = None,
    against: str | None = None,
    imported: bool = False,
) -> Costs:
    if utilisation:
        update = {"utilisation": utilisation}
        prices = {n: p if p.is_by_token else p.model_copy(update=update) for n, p in prices.items()}
    publications = load_publications(home)
    # Without `against`, since a mistake in that is no run's fault.
    runs, found = from_usable(
        lambda usable: (usable, costs(usable, publications, prices, target)),
        select_runs(home, names, imported),
        named=bool(names),
    )
    if against:
        found = costs(runs, publications, prices, target, against)
    used = {price.accelerator for price in found.prices}
    for name, price in prices.items():
        if price.source == "--price" and name not in used:
            log.warning("--price %s is not used: nothing on that accelerator was priced.", name)
    return found


def compare_runs(home: Path, a: str, b: str) -> Comparison:
    """Each is a run, or `RUN:ARM`."""
    (first, arm_a), (second, arm_b) = run_and_arm(home, a), run_and_arm(home, b)
    if (first.run_id, arm_a) == (second.run_id, arm_b):
        raise BadInput(
            f"both name run {first.run_id}; `k3repro list` shows the others, and RUN:ARM an arm"
        )
    arms = {id(first): arm_a, id(second): arm_b}

    def compared(some: list[RunRecord]) -> list[Comparison]:
        """With one of them alone, it meets itself, which shows whose fault a failure is."""
        return [compare(some[0], some[-1], arms[id(some[0])], arms[id(some[-1])])] if some else []

    (comparison,) = from_usable(compared, [first, second], named=True)
    return comparison
