"""How far a server may lie from what it is compared with."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from k3repro.core.check_specs import LogitCheck, Relation
from k3repro.core.reference import Noise, Pass, Reference, Setup

_RELATIONS: tuple[Relation, ...] = get_args(Relation)
_FLOAT32 = ("float32", "float")
# The mean follows a few positions, so its limit is wide. It is there for faults that are as rare.
_MEAN_FACTOR = 10
_TYPICAL_FACTOR = 2
# Four standard errors of the logarithm of a typical KL, times the root of the positions, if KL is
# lognormal with a sigma of 2.
_TYPICAL_REACH = 4 * 2 * math.sqrt(math.e - 1)
# A server that repeats itself exactly within one launch need not do so in the next.
_LEAST_MEAN_KL, _LEAST_TYPICAL_KL = 1e-3, 1e-4


@dataclass(frozen=True)
class Limits:
    relation: Relation
    ceiling: float
    max_logprob_error: float | None = None
    """If given, it is the only limit."""
    noise: Noise | None = None

    @property
    def source(self) -> Literal["exact", "noise", "ceiling"]:
        return "exact" if self.max_logprob_error else "noise" if self.noise else "ceiling"

    @property
    def mean_kl(self) -> float:
        if self.max_logprob_error:
            return min(self.ceiling, self.max_logprob_error)
        if self.noise is None:
            return self.ceiling
        return min(self.ceiling, max(_LEAST_MEAN_KL, _MEAN_FACTOR * self.noise.mean_kl))

    def typical_kl(self, positions: int) -> float:
        """It widens where either side has too few positions to be sure of."""
        if self.noise is None:
            return self.ceiling
        doubt = math.exp(_TYPICAL_REACH * math.sqrt(1 / positions + 1 / self.noise.positions))
        limit = self.noise.typical_kl * max(_TYPICAL_FACTOR, doubt)
        return min(self.ceiling, max(_LEAST_TYPICAL_KL, limit))


def relation_of(one: Setup | None, other: Setup | None) -> Relation:
    """What is not known to be the same is taken to differ. The build is seldom known."""
    if not one or not other or not one.accelerator or one.accelerator != other.accelerator:
        return "other-hardware"
    same_build = not (one.build and other.build) or one.build == other.build
    same = (one.engine, one.dtype, one.settings) == (other.engine, other.dtype, other.settings)
    return "same-config" if same and same_build else "changed-kernels"


def limits_for(
    check: LogitCheck,
    kind: Pass,
    served: Setup,
    reference: Reference | None,
    scorer: Setup | None = None,
) -> Limits:
    """`scorer` is another server, where that stands in the reference's place."""
    against = [*([scorer] if scorer else []), *([reference.setup] if reference else [])]
    relations = [relation_of(served, setup) for setup in against]
    relation = check.relation or max(relations, key=_RELATIONS.index, default="same-config")
    chosen = check.max_logprob_error != LogitCheck().max_logprob_error
    # A reference that does not say how it was made is of the first format, which was all float32.
    if chosen or None in against or all(s and s.dtype in _FLOAT32 for s in (served, *against)):
        return Limits(relation, check.max_mean_kl, max_logprob_error=check.max_logprob_error)
    measured = reference.noise.get(relation, {}) if reference else {}
    return Limits(relation, check.max_mean_kl, noise=_noise_for(kind, measured))


def _noise_for(kind: Pass, measured: dict[Pass, Noise]) -> Noise | None:
    """The noisiest pass sets the floor for all.

    A pass can be exact by luck of its batch shapes, and as noisy as any other in the next launch.
    Only a long context may add noise of its own, so it counts half for the short passes.
    """
    if not measured:
        return None
    is_short = kind != "long" and measured.keys() != {"long"}
    shares = [(noise, 0.5 if is_short and of == "long" else 1) for of, noise in measured.items()]
    own = measured.get(kind) or max(measured.values(), key=lambda noise: noise.typical_kl)
    floors = {
        "mean_kl": max(share * noise.mean_kl for noise, share in shares),
        "typical_kl": max(share * noise.typical_kl for noise, share in shares),
    }
    return own.model_copy(update=floors)
