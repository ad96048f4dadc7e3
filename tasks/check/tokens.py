"""Whether generated tokens follow the expected distributions, without the server's logprobs.

Each token is held to the distribution after the tokens that really came before it. The deviations
then form a martingale, and Freedman's inequality bounds their sum whatever the text does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from k3repro.core.reference import Position
from k3repro.core.workloads import Sampling

FALSE_ALARM_RATE = 1e-4
"""Of each of the two tests, for a server that samples from the expected distribution."""
MOST_SHORTFALL = 5.0
_MOST_SURPRISE = 3.0


@dataclass(frozen=True)
class Deviation:
    """Means over tokens."""

    observed: float
    limit: float
    if_greedy: float
    """What always taking the best token would have given."""


def allowed(position: Position, sampling: Sampling) -> list[float] | None:
    """The probabilities of the listed tokens that can be drawn. None if the list is too short.

    Engines disagree on how top-k and top-p combine, so only one may be set; and top-p needs a
    temperature of 1, at which the mass of the tokens that are not listed is known.
    """
    logprobs = position.top_logprobs
    if sampling.temperature == 0:
        return [1.0]
    if sampling.top_k:
        kept = sampling.top_k
    else:
        masses = _masses_before(logprobs)
        kept = next((n for n, mass in enumerate(masses) if mass > sampling.top_p), len(masses))
    if kept > len(logprobs):
        return None
    weights = [math.exp((logprob - logprobs[0]) / sampling.temperature) for logprob in logprobs]
    total = sum(weights[:kept])
    return [weight / total for weight in weights[:kept]]


def shortfall(position: Position, sampling: Sampling) -> float | None:
    """The least change of logits that would have let this token be drawn.

    Noise moves a token across the edge only if it was close, so an honest mean is about as small
    as the mean KL.
    """
    probabilities = allowed(position, sampling)
    if probabilities is None:
        return None
    gap = position.top_logprobs[len(probabilities) - 1] - position.logprob
    if gap > 0 and sampling.temperature and not sampling.top_k:
        before = sum(math.exp(other) for other in position.top_logprobs if other > position.logprob)
        gap = min(gap, _logit(before) - _logit(sampling.top_p))
    return min(MOST_SHORTFALL, max(0.0, gap))


def deviations(
    positions: Sequence[Position], sampling: Sampling, mean_kl: float
) -> dict[str, Deviation]:
    """Of how often the best token came, and of how surprising the tokens were.

    Noise of `mean_kl` between the two sides shifts each by less than that, which is allowed for.
    """
    best, surprise = _Sum(span=1), _Sum(span=_MOST_SURPRISE)
    for position in positions:
        probabilities = allowed(position, sampling) or []
        if position.token_id not in position.top_ids[: len(probabilities)]:
            continue  # `shortfall` judges those.
        rank, top = position.top_ids.index(position.token_id), position.top_logprobs
        best.add(probabilities, [float(logprob == top[0]) for logprob in top], rank)
        surprise.add(probabilities, [min(_MOST_SURPRISE, top[0] - other) for other in top], rank)
    if not best.count:
        return {}
    return {
        "best_token_share": best.deviation(mean_kl / 2),
        "surprise": surprise.deviation(mean_kl),
    }


@dataclass
class _Sum:
    span: float
    count: int = 0
    total: float = 0
    if_greedy: float = 0
    variance: float = 0

    def add(self, probabilities: Sequence[float], scores: Sequence[float], rank: int) -> None:
        pairs = list(zip(probabilities, scores, strict=False))
        expected = sum(p * score for p, score in pairs)
        self.count += 1
        self.total += scores[rank] - expected
        self.if_greedy += scores[0] - expected
        self.variance += sum(p * (score - expected) ** 2 for p, score in pairs)

    def deviation(self, allowance: float) -> Deviation:
        log_odds = math.log(2 / FALSE_ALARM_RATE)
        step = log_odds * self.span / 3
        bound = step + math.sqrt(step**2 + 2 * log_odds * self.variance)
        return Deviation(
            observed=abs(self.total) / self.count,
            limit=bound / self.count + allowance,
            if_greedy=abs(self.if_greedy) / self.count,
        )


def _masses_before(logprobs: Sequence[float]) -> list[float]:
    """Of each listed token, and of the first that is not listed."""
    masses = [0.0]
    for logprob in logprobs:
        masses.append(masses[-1] + math.exp(logprob))
    return masses


def _logit(probability: float) -> float:
    bounded = min(1 - 1e-9, max(1e-9, probability))
    return math.log(bounded / (1 - bounded))
