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
from k3repro.tasks.store.selection import select_runs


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
    runs = select_runs(home, (a, b), imported=True)
    if len(runs) < 2:
        raise BadInput(f"both name run {runs[0].run_id}; `k3repro list` shows the others")
    # With one of them alone, this compares it with itself, which shows whose fault a failure is.
    (comparison,) = from_usable(
        lambda some: [compare(some[0], some[-1])] if some else [], runs, named=True
    )
    return comparison
