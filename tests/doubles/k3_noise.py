"""Checks simulated at the noise that is published for two identical runs of Kimi K3."""

import math

import numpy as np

from k3repro.core.check_records import Transcript
from k3repro.core.reference import Position
from k3repro.tasks.check.expected import Step
from tests.doubles.resampling import BASELINE, calibrations, logit_sums, ratios

MEAN_KL, KL_SIGMA = 0.0032, 2
# Logits are Gumbel draws of this scale, which gives the published 98.3% of top-1 agreement.
_SHARPNESS = 2.15
_VOCABULARY, _LISTED = 48, 20


def _lognormal(rng, mean, size):
    return rng.lognormal(math.log(mean) - KL_SIGMA**2 / 2, KL_SIGMA, size)


def logit_runs(rng, positions, runs, times=1):
    return [[logit_sums(_lognormal(rng, times * MEAN_KL, positions))] for _ in range(runs)]


def calibrated(rng, positions, runs):
    return calibrations(
        {name: logit_runs(rng, min(n, positions), runs) for name, n in BASELINE.items()}
    )


def failing_share(rng, positions, references, times):
    """Of decode checks of a server with `times` the KL."""
    runs = logit_runs(rng, positions, len(references), times)
    return (ratios("logits-decode", runs, references) > 1).mean()


def logprob_pairs(rng, count):
    """The server's and the scorer's. The scorer has all the noise, which biases the tests most."""
    logits = -_SHARPNESS * np.log(rng.exponential(size=(count, _VOCABULARY)).cumsum(1))
    variance = _lognormal(rng, 2 * _SHARPNESS * MEAN_KL, (count, 1))
    noisy = logits + np.sqrt(variance) * rng.normal(size=logits.shape)
    return [side - np.logaddexp.reduce(side, 1, keepdims=True) for side in (logits, noisy)]


def token_steps(rng, count, sampling, *, falls_back=False):
    """With `falls_back`, the server takes its best token whatever it is asked."""
    served, scored = logprob_pairs(rng, count)
    kept = served.copy()
    kept[np.exp(served).cumsum(1) - np.exp(served) > sampling.top_p] = -np.inf
    kept[:, sampling.top_k or _VOCABULARY :] = -np.inf
    noise = 0 if falls_back else sampling.temperature * rng.gumbel(size=kept.shape)
    drawn = (kept + noise).argmax(1).tolist()
    transcript = Transcript(
        probe="simulated", token_ids=[0, *drawn], prompt_tokens=1, first=1, sampling=sampling
    )
    return [
        Step(transcript, 1 + n, Position.of(token, dict(enumerate(logprobs)), _LISTED), False)
        for n, (token, logprobs) in enumerate(zip(drawn, scored.tolist(), strict=True))
    ]
