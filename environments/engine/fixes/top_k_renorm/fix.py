"""When the two functions are supplied, and how that is proven."""

import functools
from collections.abc import Callable

import torch

from ..base import Fix, Probe, Refusal, Target
from . import renorm
from .batches import BATCHES, TIED_BATCHES
from .builder import Builder, MissingFunction


class TopKRenorm(Fix):
    name = "top-k-renorm"

    def __init__(self) -> None:
        super().__init__()
        self._supplied: set[str] = set()

    def probe(self, target: Target) -> Probe:
        algorithm = str(target.flags.get("speculative-algorithm")).upper()
        if algorithm not in ("DSPARK", "DFLASH"):
            return Probe("not_applicable", "the arm speculates with neither DSPARK nor DFLASH")
        builder = Builder()
        # DSpark calls the builder without asking this.
        can_sample = builder.globals.get("is_dflash_sampling_verify_available", lambda: True)
        if algorithm == "DFLASH" and not can_sample():
            return Probe("not_applicable", "this build's DFLASH verifies greedily")
        crashes = []
        for batch in BATCHES:
            try:
                builder.check(batch, target.device)
            except MissingFunction as crash:
                crashes.append(crash)
        if crashes:
            return Probe("needed", f"{crashes[0]}; it lacks {' and '.join(builder.absent)}")
        return Probe("upstream", f"{builder.name} gives the right top-k and top-p distributions")

    def apply(self) -> None:
        builder = Builder()
        absent = builder.absent
        if not absent and not self._supplied:
            raise Refusal(f"{builder.name} has both functions here, unlike where it was probed")
        # SGLang's REPLACE hook would also rebind every other name that holds None.
        builder.globals.update({name: self._counted(getattr(renorm, name)) for name in absent})
        self._supplied.update(absent)

    def self_test(self, target: Target) -> None:
        builder = Builder()
        tied = [batch for batch in TIED_BATCHES if self._supplied.issuperset(batch.reaches)]
        for batch in (*BATCHES, *tied):
            before = self.calls
            builder.check(batch, target.device)
            if self._supplied.intersection(batch.reaches) and self.calls == before:
                raise Refusal(f'{builder.name} called no supplied function for "{batch.name}"')

    def _counted(self, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        @functools.wraps(function)
        def counted(*args: object, **kwargs: object) -> torch.Tensor:
            self.calls += 1
            return function(*args, **kwargs)

        return counted
