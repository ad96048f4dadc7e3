"""The checks' verdicts on many resamples at once.

Every statistic under limits on KL is a function of sums over positions, so a resample needs only
those sums. A test holds this copy to `judge`.
"""

import math
from collections import defaultdict, namedtuple

import numpy as np

from k3repro.core.check_records import CheckRecord
from k3repro.core.check_specs import SAMPLED_WHEN_SPECULATING, LogitCheck
from k3repro.core.reference import Reference, Setup
from k3repro.tasks.check import tokens
from k3repro.tasks.check.capture import with_noise
from k3repro.tasks.check.judge import position_row
from k3repro.tasks.check.limits import limits_for
from k3repro.tasks.check.scoring import pass_of

BLOCK_TOKENS = 32
DECODED, SAMPLED = 12 * 256, SAMPLED_WHEN_SPECULATING
BASELINE = {
    "logits-prefill": DECODED,
    "logits-decode": DECODED,
    "logits-long": 512,
    "logits-prefill-load": DECODED,
    "logits-decode-load": DECODED,
}
# Each with the kind of positions that it judges. No one server takes all of these and BASELINE's.
_SPECULATING = {
    "tokens-reference": ("tokens-greedy", DECODED),
    "tokens-reference-load": ("tokens-greedy", DECODED),
    "tokens-greedy": ("tokens-greedy", DECODED),
    "tokens-greedy-load": ("tokens-greedy", DECODED),
    "tokens-long": ("tokens-greedy", 256),
    "tokens-sampled": ("tokens-sampled", SAMPLED),
    "tokens-sampled-load": ("tokens-sampled", SAMPLED),
}
SETUP = Setup(accelerator="any", dtype="bfloat16")
UNCALIBRATED = Reference.model_construct(setup=SETUP, noise={})

LogitSums = namedtuple("LogitSums", "count kl root_kl")
TokenSums = namedtuple(
    "TokenSums", "count shortfall allowed best best_variance surprise surprise_variance"
)


def logit_sums(kls):
    return LogitSums(len(kls), np.sum(kls), np.sqrt(kls).sum())


def _logit_terms(step):
    return logit_sums([position_row(step).kl])


def _token_terms(step):
    position, sampling = step.expected, step.transcript.sampling
    shortfall = tokens.shortfall(position, sampling)
    chances = tokens.allowed(position, sampling) or []
    terms = [shortfall is not None, shortfall or 0]
    if not sampling.temperature or position.token_id not in position.top_ids[: len(chances)]:
        return TokenSums(*terms, 0, 0, 0, 0, 0)
    gaps = position.top_logprobs[0] - np.array(position.top_logprobs[: len(chances)])
    terms.append(1)
    for scores in (1.0 * (gaps == 0), np.minimum(3, gaps)):
        centred = scores - scores @ chances
        terms += [centred[position.top_ids.index(position.token_id)], centred**2 @ chances]
    return TokenSums(*terms)


def ratio(sums, limits):
    """Of the test that comes closest to its limit. Above 1, the check fails."""
    if not sums.count:
        return 0
    if isinstance(sums, LogitSums):
        typical = (sums.root_kl / sums.count) ** 2
        return max(sums.kl / sums.count / limits.mean_kl, typical / limits.typical_kl(sums.count))
    ratios = [sums.shortfall / (limits.mean_kl * sums.count + 3)]
    log_odds = math.log(2 / tokens.FALSE_ALARM_RATE)
    for total, variance, span, share in (
        (sums.best, sums.best_variance, 1, 0.5),
        (sums.surprise, sums.surprise_variance, 3, 1),
    ):
        step = log_odds * span / 3
        bound = step + math.sqrt(step**2 + 2 * log_odds * variance)
        ratios.append(abs(total) / (bound + share * limits.mean_kl * sums.allowed))
    return max(ratios)


class Pool:
    """One check's positions, to be drawn in circular blocks. Each sampling gets an equal share."""

    def __init__(self, steps, block=BLOCK_TOKENS):
        terms_of = _token_terms if steps[0].logprobs is None else _logit_terms
        groups = defaultdict(list)
        for step in steps:
            groups[step.transcript.sampling].append(terms_of(step))
        self.block, self._kind, self._blocks = block, type(terms_of(steps[0])), []
        for terms in map(np.array, groups.values()):
            self._blocks.append(sum(np.roll(terms, -n, axis=0) for n in range(block)))
        self.least = block * len(groups)

    def draw(self, rng, count, runs):
        """For each run, the sums of each sampling."""
        each = count // self.least
        groups = [
            sum(blocks[rng.integers(len(blocks), size=runs)] for _ in range(each)).tolist()
            for blocks in self._blocks
        ]
        return [[self._kind(*sums) for sums in run] for run in zip(*groups, strict=True)]


def ratios(name, runs, references):
    """Of a check in each run, under the limits that the run's reference gives."""
    found = []
    for groups, reference in zip(runs, references, strict=True):
        limits = limits_for(LogitCheck(), pass_of(name), SETUP, reference)
        found.append(max(ratio(sums, limits) for sums in groups))
    return np.array(found)


def two_arm_alarms(draw, references):
    """Whether each check fails in each run. `draw` gives the runs of a kind and a count."""
    checks = {
        f"{arm} {name}": (name, count)
        for arm in ("baseline", "tuned")
        for name, count in BASELINE.items()
    }
    return {
        name: ratios(name, draw(kind, count), references) > 1
        for name, (kind, count) in (checks | _SPECULATING).items()
    }


def calibrations(passes):
    """A reference for each run. `passes` has the runs of each logit check, by its name."""
    references = []
    for run in zip(*passes.values(), strict=True):
        checks = [passed_check(name, sums) for name, (sums,) in zip(passes, run, strict=True)]
        references.append(with_noise(UNCALIBRATED, "same-config", SETUP, checks))
    return references


def passed_check(name, sums):
    return CheckRecord(
        arm="baseline",
        launch=1,
        name=name,
        outcome="passed",
        positions=round(sums.count),
        mean_kl=sums.kl / sums.count,
        typical_kl=(sums.root_kl / sums.count) ** 2,
        top1_agreement=1,
    )
