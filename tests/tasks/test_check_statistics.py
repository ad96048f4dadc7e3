"""The checks' statistics: by hand, and at Kimi K3's published noise."""

import math
from dataclasses import replace

import numpy as np
import pytest

from k3repro.core.check_specs import GROSS_ERROR_KL, LogitCheck
from k3repro.core.reference import Noise, Position
from k3repro.core.workloads import Sampling
from k3repro.engines.client import GREEDY
from k3repro.tasks.check import tokens
from k3repro.tasks.check.evidence import SAMPLINGS
from k3repro.tasks.check.judge import judge
from k3repro.tasks.check.limits import Limits, limits_for
from tests.doubles import k3_noise
from tests.doubles.resampling import DECODED, SAMPLED, SETUP, UNCALIBRATED, Pool, ratio

CHANCES = (0.5, 0.25, 0.125, 0.0625)
TOP_2 = Sampling(temperature=1, top_k=2)
CEILING = Limits("same-config", GROSS_ERROR_KL)
CALIBRATED = replace(
    CEILING, noise=Noise(positions=DECODED, mean_kl=0.0032, typical_kl=0.0012, top1_agreement=0.983)
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def drew(token, chances=CHANCES, listed=4):
    return Position.of(token, dict(enumerate(map(math.log, chances))), listed)


def nucleus(mass):
    return Sampling(temperature=1, top_p=mass)


def sampled(rng, count, **fault):
    return [
        step for one in SAMPLINGS for step in k3_noise.token_steps(rng, count // 2, one, **fault)
    ]


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (GREEDY, [1]),
        (TOP_2, [2 / 3, 1 / 3]),
        (Sampling(temperature=0.5, top_k=3), [16 / 21, 4 / 21, 1 / 21]),
        (nucleus(0.4), [1]),
        (nucleus(0.8), [4 / 7, 2 / 7, 1 / 7]),
        (nucleus(0.9), [8 / 15, 4 / 15, 2 / 15, 1 / 15]),
        (nucleus(0.95), None),
        (Sampling(temperature=1, top_k=5), None),
    ],
)
def test_what_can_be_drawn(sampling, expected):
    assert tokens.allowed(drew(0), sampling) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("position", "sampling", "nats"),
    [
        (drew(0), GREEDY, 0),
        (drew(2), GREEDY, math.log(4)),
        (drew(1, (0.4, 0.4)), GREEDY, 0),
        (drew(1, (0.999, 1e-9)), GREEDY, tokens.MOST_SHORTFALL),
        (drew(1), TOP_2, 0),
        (drew(3), TOP_2, math.log(4)),
        (drew(2), nucleus(0.8), 0),
        (drew(2), nucleus(0.7), math.log((0.75 / 0.25) / (0.7 / 0.3))),
        (drew(2), nucleus(0.55), math.log(2)),
        (drew(3), nucleus(0.95), None),
    ],
)
def test_how_far_a_token_lay_outside(position, sampling, nats):
    assert tokens.shortfall(position, sampling) == pytest.approx(nats)


def test_deviations_by_hand():
    """45 of 90 tokens are the best where 60 should be, and the variance of that count is 20."""
    found = tokens.deviations([drew(0), drew(1), drew(3)] * 45, TOP_2, mean_kl=0.01)
    best, surprise = found["best_token_share"], found["surprise"]

    assert (best.observed, best.if_greedy) == pytest.approx((1 / 6, 1 / 3))
    assert surprise.observed == pytest.approx(math.log(2) / 6)
    for deviation, allowance, variance, span in (
        (best, 0.005, 20, 1),
        (surprise, 0.01, 20 * math.log(2) ** 2, 3),
    ):
        total = 90 * (deviation.limit - allowance)
        freedman = 2 * math.exp(-(total**2) / (2 * (variance + span * total / 3)))
        assert freedman == pytest.approx(tokens.FALSE_ALARM_RATE)


@pytest.mark.parametrize("kl", [0, 0.0032, 0.04, 10, 1e300])
@pytest.mark.parametrize("positions", [1, 64, 10**6])
@pytest.mark.parametrize("ceiling", [1e-5, GROSS_ERROR_KL])
def test_no_noise_lifts_a_limit_above_the_ceiling(kl, positions, ceiling):
    noise = Noise(positions=positions, mean_kl=kl, typical_kl=kl, top1_agreement=0)
    limits = Limits("other-hardware", ceiling, noise=noise)
    assert all(
        0 < limit <= ceiling for limit in (limits.mean_kl, *map(limits.typical_kl, (1, DECODED)))
    )


@pytest.mark.parametrize(
    ("measured", "kind", "floor"),
    [
        ({"prefill": 0, "decode": 0.001}, "prefill", 0.001),
        ({"decode": 0.001, "long": 0}, "long", 0.001),
        ({"decode": 0.001}, "long", 0.001),
        ({"decode": 0.001, "long": 0.002}, "decode", 0.001),
        ({"decode": 0.001, "long": 0.006}, "decode", 0.003),
        ({"decode": 0.001, "long": 0.006}, "long", 0.006),
        ({"long": 0.002}, "decode", 0.002),
    ],
)
def test_a_pass_that_was_exact_by_luck_may_be_as_noisy_as_the_others(measured, kind, floor):
    noise = {
        of: Noise(positions=DECODED, mean_kl=kl, typical_kl=kl, top1_agreement=1)
        for of, kl in measured.items()
    }
    reference = UNCALIBRATED.model_copy(update={"noise": {"same-config": noise}})
    limits = limits_for(LogitCheck(), kind, SETUP, reference)
    assert limits.typical_kl(DECODED) == pytest.approx(2 * floor)


@pytest.mark.parametrize("positions", [2048, DECODED])
def test_calibrated_limits_catch_a_tripled_kl_and_pass_an_honest_one(rng, positions):
    references = k3_noise.calibrated(rng, positions, runs=200)
    assert k3_noise.failing_share(rng, positions, references, times=1) <= 0.01
    assert k3_noise.failing_share(rng, positions, references, times=3) >= 0.95


@pytest.mark.parametrize(("times", "share"), [(1, 0), (3, 0), (30, 1)])
def test_the_ceiling_catches_only_gross_errors(rng, times, share):
    assert k3_noise.failing_share(rng, DECODED, [UNCALIBRATED] * 100, times) == share


def test_the_simulated_tokens_have_the_published_noise(rng):
    served, scored = k3_noise.logprob_pairs(rng, 30_000)
    assert (np.exp(served) * (served - scored)).sum(1).mean() == pytest.approx(0.0032, rel=0.15)
    assert (served.argmax(1) == scored.argmax(1)).mean() == pytest.approx(0.983, abs=0.003)


def test_honest_tokens_pass_at_that_noise(rng):
    for steps in (sampled(rng, SAMPLED), k3_noise.token_steps(rng, DECODED, GREEDY)):
        found = judge(steps, CALIBRATED)
        assert found.tests and not found.failed and not found.too_few


def test_a_fall_back_to_greedy_fails_even_the_ceiling(rng):
    assert judge(sampled(rng, 512, falls_back=True), CEILING).failed


def with_logprobs(rng, spread):
    """Prefill positions whose served logprobs are off by about `spread`."""
    steps = k3_noise.token_steps(rng, 64, GREEDY)
    listed = (zip(s.expected.top_ids, s.expected.top_logprobs, strict=True) for s in steps)
    served = [{t: p + rng.normal(0, spread()) for t, p in pairs} for pairs in listed]
    transcript = steps[0].transcript.model_copy(update={"logprobs": served, "prompt_tokens": 65})
    return [replace(step, transcript=transcript) for step in steps]


def drawn_otherwise(rng, drawn, asked):
    steps = k3_noise.token_steps(rng, 256, drawn)
    transcript = steps[0].transcript.model_copy(update={"sampling": asked})
    return [replace(step, transcript=transcript) for step in steps]


@pytest.mark.parametrize(
    ("metric", "steps_from"),
    [
        ("typical_kl", lambda rng: with_logprobs(rng, lambda: 0.3)),
        ("mean_kl", lambda rng: with_logprobs(rng, lambda: 4 * (rng.random() < 0.03))),
        ("mean_shortfall", lambda rng: drawn_otherwise(rng, TOP_2, GREEDY)),
        ("mean_shortfall under top-p", lambda rng: drawn_otherwise(rng, nucleus(1), nucleus(0.8))),
        ("best_token_share under top-p", lambda rng: drawn_otherwise(rng, nucleus(0.1), nucleus(0.8))),
        ("surprise under top-k", lambda rng: drawn_otherwise(rng, Sampling(temperature=9, top_k=4), SAMPLINGS[0])),
    ],
)  # fmt: skip
def test_the_resampler_decides_as_the_judge_does(rng, metric, steps_from):
    """One block that holds every position is the evidence itself, wherever it starts."""
    steps = steps_from(rng)
    ((sums,),) = Pool(steps, block=len(steps)).draw(rng, len(steps), runs=1)

    assert judge(steps, CALIBRATED).deciding.metric == metric
    for limits in (CALIBRATED, CEILING):
        assert ratio(sums, limits) == pytest.approx(judge(steps, limits).deciding.ratio)
