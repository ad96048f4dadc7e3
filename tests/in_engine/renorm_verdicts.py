"""Job: what `top-k-renorm` makes of this SGLang, as released and with changes planted in it."""

import contextlib
import inspect
from types import SimpleNamespace
from unittest import mock

import torch
from k3repro_engine import cpu, job
from k3repro_engine.fixes import load_fix
from k3repro_engine.fixes.base import Refusal, Target
from k3repro_engine.fixes.top_k_renorm import renorm

cpu.prepare()

from sglang.srt.speculative import dflash_utils  # noqa: E402

K, P, BUILDER = "top_k_renorm_prob", "top_p_renorm_prob", "build_dflash_verify_target_probs"
ENGINE, OURS = vars(dflash_utils), vars(renorm)
UNBOUND = object()
top_k, top_p = renorm.top_k_renorm_prob, renorm.top_p_renorm_prob


def edited(old, new):
    """SGLang's own builder with one change to its source."""
    source = inspect.getsource(ENGINE[BUILDER])
    assert old in source
    defined = {}
    exec(source.replace(old, new), ENGINE, defined)
    return {BUILDER: defined[BUILDER]}


def exactly_k(probs, k):
    ranks = probs.argsort(dim=1, descending=True).argsort(dim=1)
    kept = probs * (ranks < k[:, None])
    return kept / kept.sum(dim=1, keepdim=True)


IN_ENGINE = {
    "as released": dict,
    "both unbound": lambda: {K: UNBOUND, P: UNBOUND},
    "top-k unbound": lambda: {K: UNBOUND, P: top_p},
    "both present": lambda: {K: top_k, P: top_p},
    "top-p as in 1.0.1": lambda: {K: top_k, P: top_p} | edited("(topk_probs, repeated_top_ps)", "(topk_probs, (repeated_top_ps / scaled_logits.softmax(-1).gather(1, topk_indices).sum(-1)).clamp(max=sampling_info.facts.need_top_p * 1))"),
    "no top-p within a top-k": lambda: {K: top_k, P: top_p} | edited("top_p_renorm_prob(topk_probs, repeated_top_ps)", "topk_probs"),
    "another option": lambda: edited("    bs: int,", "    bs: int, fused: bool = False,"),
    "an option fewer": lambda: edited("    uniform_top_k_value: Optional[int] = None,\n    use_sparse_topk: bool = True,\n) -> torch.Tensor:", "    use_sparse_topk=True):\n    uniform_top_k_value = None"),
    "another argument": lambda: edited("    bs: int,", "    bs: int, plan,"),
    "renamed argument": lambda: edited("next_token_logits", "logits"),
    "no builder": lambda: {BUILDER: UNBOUND},
    "another unbound name": lambda: edited("= top_k_renorm_prob(", "= fused_top_k("),
    "another None": lambda: edited("F.softmax(topk_logits", "tree_speculative_sampling_target_only(topk_logits"),
    "another shape": lambda: edited(".view(bs, draft_token_num, -1)", ""),
    "ignores top-k": lambda: {K: lambda probs, k: probs, P: top_p},
    "wrong top-p beside no top-k": lambda: {P: lambda probs, p: probs},
    "gives NaN": lambda: {K: lambda probs, k: probs * torch.nan, P: top_p},
}  # fmt: skip
IN_FIX = {
    "one token too many": {K: lambda probs, k: top_k(probs, k + 1)},
    "k capped": {K: lambda probs, k: top_k(probs, k.clamp(max=65536))},
    "ties dropped": {K: exactly_k},
    "one p for all rows": {P: lambda probs, p: top_p(probs, p[:1])},
}


def served(top_ks, top_ps):
    """One verify step of two requests over four tokens, called as DSpark calls it."""
    builder = ENGINE.get(BUILDER) or ENGINE.get("build_speculative_verify_target_probs")
    info = SimpleNamespace(
        temperatures=torch.ones(2, 1),
        top_ks=torch.tensor(top_ks, dtype=torch.int32),
        top_ps=torch.tensor(top_ps),
        need_top_k_sampling=min(top_ks) < 2**30,
        need_top_p_sampling=min(top_ps) < 1,
    )
    logits = torch.tensor([[0.1, 0.4, 0.2, 0.3]] * 2).log()
    try:
        probs = builder(next_token_logits=logits, sampling_info=info, draft_token_num=1, bs=2)
    except Exception as error:
        return type(error).__name__
    return probs.flatten().tolist()


def both_paths():
    return [served([2, 2**30], [1.0, 1.0]), served([2**30, 2**30], [0.8, 0.3])]


@contextlib.contextmanager
def planted(namespace, changes):
    with mock.patch.dict(namespace, changes):
        for name in [name for name, value in changes.items() if value is UNBOUND]:
            del namespace[name]
        yield


def outcome(algorithm="DSPARK"):
    target = Target("cpu", {"speculative-algorithm": algorithm} if algorithm else {}, {})
    original = dict(ENGINE)
    seen = {"before": both_paths(), "step": "probe"}
    try:
        probe = load_fix("top-k-renorm").probe(target)
        seen |= {"verdict": probe.verdict, "evidence": probe.evidence}
        if probe.verdict == "needed":
            fix = load_fix("top-k-renorm")  # A scheduler applies a fix that it has not probed.
            seen["step"] = "apply"
            fix.apply()
            seen |= {"after": both_paths(), "calls": fix.calls, "step": "self_test"}
            fix.self_test(target)
    except Refusal as refusal:
        seen |= {"verdict": "refused", "evidence": str(refusal)}
    changed = [name for name in ENGINE if ENGINE[name] is not original.get(name, UNBOUND)]
    return seen | {"changed": sorted(changed)}


def answer(plant):
    if not plant:
        return outcome()
    found = {}
    for name, changes in IN_ENGINE.items():
        with planted(ENGINE, changes()):
            found[name] = outcome()
    for name, changes in IN_FIX.items():
        with planted(ENGINE, {}), planted(OURS, changes):
            found[name] = outcome()
    for algorithm in (None, "EAGLE", "DFLASH"):
        found[f"algorithm {algorithm}"] = outcome(algorithm)
    with planted(ENGINE, {"_DFLASH_SAMPLING_VERIFY_AVAILABLE": True}):
        found["sampling DFLASH"] = outcome("dflash")
    with planted(ENGINE, {K: top_k, P: top_p}):
        try:
            load_fix("top-k-renorm").apply()
        except Refusal as refusal:
            found["needless apply"] = str(refusal)
    return found


if __name__ == "__main__":
    job.run(answer)
