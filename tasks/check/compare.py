"""How far a server's next-token distributions lie from the reference's. Pure functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from k3repro.core.reference import Position

# The least mass that float32 logprobs can show outside their top tokens.
_SMALLEST_TAIL = 1e-6


@dataclass(frozen=True)
class Observation:
    """The server's view of one position."""

    expected: Position
    logprobs: dict[int, float]
    """Every logprob that the server gave there, by token id. NaN stands for a non-finite one."""


def logprob_error(observation: Observation) -> float:
    """The largest error among the tokens that either side ranks high.

    A token that only one side lists is no more likely, on the other, than the last one listed
    there. That bounds its error from below, so lists that barely overlap cannot pass.
    """
    expected, served = observation.expected, observation.logprobs
    if not served or not all(map(math.isfinite, served.values())):
        return math.inf
    wanted = _logprobs(expected)
    errors = [0.0]
    for token in wanted.keys() | served.keys():
        if token in wanted and token in served:
            errors.append(abs(wanted[token] - served[token]))
        elif token in served:
            errors.append(served[token] - expected.top_logprobs[-1])
        else:
            errors.append(wanted[token] - _last_listed(observation))
    return max(errors)


def kl_divergence(observation: Observation) -> float:
    """KL(reference, server), as far as the two lists show it: a lower bound on the whole.

    The tokens that not both list count as one outcome, or each with the least divergence that it
    could have, whichever is more. So lists that share no token are far apart.
    """
    expected, served = observation.expected, observation.logprobs
    if not all(map(math.isfinite, served.values())):
        return math.inf
    wanted = _logprobs(expected)
    shared = wanted.keys() & served.keys()
    rests = (
        1 - sum(math.exp(min(0, side[token])) for token in shared) for side in (wanted, served)
    )
    pooled = _term(*(math.log(max(_SMALLEST_TAIL, rest)) for rest in rests))
    last_wanted, last_served = expected.top_logprobs[-1], _last_listed(observation)
    apart = sum(_term(wanted[t], min(wanted[t], last_served)) for t in wanted.keys() - shared)
    apart += sum(_term(min(served[t], last_wanted), served[t]) for t in served.keys() - shared)
    return sum(_term(wanted[token], served[token]) for token in shared) + max(pooled, apart)


def typical(kls: Sequence[float]) -> float:
    """The square of the mean root. Unlike the mean, it does not hang on a few positions."""
    return (sum(map(math.sqrt, kls)) / len(kls)) ** 2


def _term(wanted: float, served: float) -> float:
    """One outcome's part of a KL, in the form in which no part is negative."""
    return max(0.0, math.exp(wanted) * (wanted - served - 1) + math.exp(served))


def _logprobs(position: Position) -> dict[int, float]:
    top = dict(zip(position.top_ids, position.top_logprobs, strict=True))
    return top | {position.token_id: position.logprob}


def _last_listed(observation: Observation) -> float:
    """The server's k-th best logprob. It may also have given one for the token that followed."""
    ranked = sorted(observation.logprobs.values(), reverse=True)
    return ranked[: len(observation.expected.top_ids)][-1]
