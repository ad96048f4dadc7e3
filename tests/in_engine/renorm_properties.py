"""Job: the properties of the two functions, on seeded cases. Answers with each one's failure."""

import importlib.metadata
import importlib.util
import itertools
import math
import random
import traceback
from unittest import TestCase

import torch
from k3repro_engine import job
from k3repro_engine.fixes.top_k_renorm.renorm import top_k_renorm_prob, top_p_renorm_prob

# How far a float32 sum may move a top-p cut.
ROUNDING = 2e-6


def cases(count, widths=(1, 2, 3, 17, 200, 1025)):
    """Flat, peaked, tied, masked and nearly equal rows, in each dtype and memory layout."""
    for seed in range(count):
        choose = random.Random(seed).choice
        torch.manual_seed(seed)
        rows, width = choose((1, 2, 4)), choose(widths)
        logits = torch.randn(rows, width) * choose((0, 1e-6, 1e-3, 1, 5, 60))
        if choose((True, False, False)):
            logits = logits.round()
        if choose((True, False, False)):
            logits[:, 1::2] = -math.inf
        dtype = choose((torch.float32,) * 3 + (torch.bfloat16, torch.float16, torch.float64))
        probs = logits.softmax(dim=1).to(dtype)
        if choose((True, False)):
            probs = probs.t().contiguous().t()
        ks = [choose((0, 1, 2, width // 2, width - 1, width, width + 1, 2**30)) for _ in probs]
        ps = [choose((1e-9, 0.1, 0.5, 0.9, 0.95, 0.999, 1.0)) for _ in probs]
        if choose((True, False, False)):
            yield probs, ks[0], ps[0]
        else:
            yield probs, torch.tensor(ks, dtype=torch.int32), torch.tensor(ps)


def each_row(probs, setting, found):
    assert found.dtype == torch.float32 and found.shape == probs.shape
    settings = setting.tolist() if torch.is_tensor(setting) else [setting] * len(probs)
    return zip(probs.float().tolist(), settings, found, strict=True)


def assert_kept_from(threshold, row, found):
    kept = torch.tensor([value * (value >= threshold) for value in row], dtype=torch.float64)
    assert torch.equal(found > 0, kept > 0)
    torch.testing.assert_close(found.double(), kept / kept.sum(), rtol=1e-5, atol=1e-40)


def oracle_cases():
    return itertools.chain(cases(300), cases(3, widths=(163_840,)))


def top_k_matches_float64():
    for probs, k, _ in oracle_cases():
        for row, limit, found in each_row(probs, k, top_k_renorm_prob(probs, k)):
            assert_kept_from(sorted(row, reverse=True)[: max(limit, 1)][-1], row, found)


def top_p_matches_float64():
    for probs, _, p in oracle_cases():
        for row, mass, found in each_row(probs, p, top_p_renorm_prob(probs, p)):
            threshold = min(v for v, kept in zip(row, found.tolist(), strict=True) if kept)
            assert_kept_from(threshold, row, found)
            dropped = math.fsum(value for value in row if value < threshold)
            one_more = math.fsum(value for value in row if value <= threshold)
            assert dropped <= (1 - mass + ROUNDING if mass < 1 else 0)
            assert one_more >= 1 - mass - ROUNDING or threshold == max(row)


def both_match_sglangs_triton_kernels():
    # Loaded by path, since importing the package around it takes many seconds.
    file = "sglang/kernels/ops/sampling/renorm_triton.py"
    path = importlib.metadata.distribution("sglang").locate_file(file)
    spec = importlib.util.spec_from_file_location("renorm_triton", path)
    kernels = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kernels)
    kernels._prepare_probs = lambda probs: probs.float().contiguous()  # It refuses CPU tensors.
    on_the_edge = torch.tensor([[0.5, 0.25, 0.125, 0.125]]), 3, 0.5
    for probs, k, p in [*cases(40), on_the_edge]:
        for ours, theirs in (
            (top_k_renorm_prob(probs, k), kernels.top_k_renorm_probs_triton(probs, k)),
            (top_p_renorm_prob(probs, p), kernels.top_p_renorm_probs_triton(probs, p)),
        ):
            torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-40)


def neither_reads_values_on_the_host():
    """A meta tensor has no values, so `.item()`, a branch or a boolean index raises."""
    probs = torch.empty(8, 163_840, device="meta")
    for function, scalar in ((top_k_renorm_prob, 50), (top_p_renorm_prob, 0.9)):
        for setting in (scalar, torch.full((8,), scalar, device="meta")):
            assert function(probs, setting).shape == probs.shape


def arguments_are_left_alone():
    for (probs, k, p), untouched in zip(list(cases(40)), list(cases(40)), strict=True):
        top_k_renorm_prob(probs, k)
        top_p_renorm_prob(probs, p)
        torch.testing.assert_close((probs, k, p), untouched, rtol=0, atol=0)


def a_nan_row_spoils_no_other():
    probs = torch.tensor([[-math.nan] * 3, [0.75, -0.0, 0.25]])
    for found in (top_k_renorm_prob(probs, torch.tensor(1)), top_p_renorm_prob(probs, 0.5)):
        assert found[0].isnan().all() and found[1].tolist() == [1, 0, 0]


def shapes_are_checked():
    raises = TestCase().assertRaisesRegex
    for function in (top_k_renorm_prob, top_p_renorm_prob):
        assert function(torch.empty(0, 5), torch.empty(0)).shape == (0, 5)
        with raises(ValueError, "2 values for 3 rows"):
            function(torch.ones(3, 5), torch.ones(2))
        with raises(ValueError, "rows, vocabulary"):
            function(torch.ones(5), 1)
    with raises(ValueError, "above 0"):
        top_p_renorm_prob(torch.ones(1, 1), 0.0)


def failure(name):
    try:
        globals()[name]()
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    job.run(lambda names: {name: failure(name) for name in names})
