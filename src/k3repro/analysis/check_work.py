"""What the logit and token checks ask of an arm, for the estimate of their time."""

from k3repro.analysis.accuracy_work import Work
from k3repro.core.check_specs import CHECKS_AT_ONCE, SELF_REFERENCE
from k3repro.core.specs import Recipe

_PROMPT_TOKENS = 100
_SAMPLED_TOKENS = 128


def idle_work(recipe: Recipe, arm: str) -> list[Work]:
    logits = recipe.checks.logits
    if logits is None:
        return []
    alone = Work(1, _PROMPT_TOKENS, logits.decode_tokens, 1)
    work = [alone, alone, *_one_pass(recipe, arm, CHECKS_AT_ONCE)]
    long = [Work(1, logits.long_tokens, logits.decode_tokens, 1)] if logits.long_tokens else []
    work += long * 2
    if arm == recipe.scoring_arm:
        if logits.reference == SELF_REFERENCE:
            work += [alone._replace(requests=logits.probes), *long * 2]
        for other in recipe.arms.keys() - {arm}:
            work += (_scoring(one) for one in (*_one_pass(recipe, other, 1) * 2, *long))
    return work


def loaded_work(recipe: Recipe, arm: str) -> list[Work]:
    """Each wave of the checks' requests lasts as long as a whole wave of the load."""
    logits = recipe.checks.logits
    streams = max(workload.most_streams for workload in recipe.workloads.values())
    if logits is None or not logits.under_load or streams == 1:
        return []
    beside = min(CHECKS_AT_ONCE, streams // 2)
    return [
        Work(
            (1 + -(-one.requests // beside)) * streams, one.input_tokens, one.output_tokens, streams
        )
        for one in _one_pass(recipe, arm, beside)
        if one.output_tokens
    ]


def _one_pass(recipe: Recipe, arm: str, at_once: int) -> list[Work]:
    logits, speculates = recipe.checks.logits, recipe.speculates(arm)
    assert logits is not None
    decode = Work(logits.probes, _PROMPT_TOKENS, logits.decode_tokens, min(at_once, logits.probes))
    sampled = -(-logits.tokens_to_sample(speculates) // _SAMPLED_TOKENS)
    return [
        *[decode] * (2 if speculates else 1),
        *[_scoring(decode)] * 2,
        *([Work(sampled, _PROMPT_TOKENS, _SAMPLED_TOKENS, at_once)] if sampled else []),
    ]


def _scoring(work: Work) -> Work:
    return Work(work.requests, work.input_tokens + work.output_tokens, 0, 1)
