"""What a report is about."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from k3repro.analysis.bundles.shareable import scrubber_for, shareable
from k3repro.analysis.table import Table
from k3repro.analysis.verdicts.readings import Source
from k3repro.core.claims import Publication, System
from k3repro.core.nightly import EntryOutcome
from k3repro.core.prices import Price
from k3repro.core.records import RunRecord


@dataclass(frozen=True)
class Subject:
    stored: Sequence[RunRecord]
    """These may hold private text. A section shows `runs`."""
    publications: Sequence[Publication]
    prices: Mapping[str, Price]
    nights: Sequence[EntryOutcome] = ()
    any_engine: bool = False
    """Whether its runs were named, and so may speak for a claim about another engine."""

    @cached_property
    def runs(self) -> list[RunRecord]:
        # Scrubbing marks a run as one that came in a bundle.
        return [
            shareable(run, scrubber_for(run)).model_copy(update={"shared": run.shared})
            for run in self.stored
        ]

    @cached_property
    def sources(self) -> list[Source]:
        """Another tool's results are not trusted, so they give no figure."""
        return [Source(run, self.any_engine) for run in self.runs if run.origin != "imported"]

    def name(self, run: RunRecord) -> str:
        """Its hardware, with its engine and then its id where they tell it from another run."""
        has_engines = len({one.engine_name for one in self.runs} - {None}) > 1

        def system(one: RunRecord) -> str:
            named = has_engines and one.engine_name
            return _hardware(one) + (f", {one.recipe.flag_rules.title}" if named else "")

        shared = Counter(map(system, self.runs))[system(run)] > 1
        return f"{system(run)} ({run.run_id})" if shared else system(run)

    def titled(self, table: Table, run: RunRecord) -> Table:
        return replace(table, title=f"{table.title}: {self.name(run)}")

    def colour(self, run: RunRecord, arm: str) -> int:
        """One for each run, or for each arm of a lone run."""
        if len(self.runs) == 1:
            return self.shape(arm)
        return [one.run_id for one in self.runs].index(run.run_id)

    def shape(self, arm: str) -> int:
        arms = dict.fromkeys(arm for run in self.runs for arm in run.recipe.arm_order)
        return list(arms).index(arm)

    def system_colour(self, publication: Publication, system: System) -> int | None:
        """That of the run which measured it, where colours stand for runs."""
        for source in self.sources:
            if len(self.runs) > 1 and not source.difference(publication, system):
                return self.colour(source.run, "")
        return None

    def comparable(self, source: Source) -> list[Publication]:
        """Those of whose systems it ran one. No other figures may be drawn beside its own."""
        return [
            publication
            for publication in self.publications
            if any(not source.difference(publication, one) for one in publication.systems.values())
        ]


def _hardware(run: RunRecord) -> str:
    machine = run.machine
    gpus = machine.gpu_count or run.recipe.stated_gpus
    return f"{gpus} x {machine.accelerator}" if gpus else machine.accelerator
