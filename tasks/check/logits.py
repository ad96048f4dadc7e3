"""The logit checks: the live server's prefill and decode against the reference."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from k3repro.core.errors import ServerError
from k3repro.core.progress import log, step
from k3repro.core.records import CheckRecord, LaunchRecord
from k3repro.core.reference import Position, Probe, Reference
from k3repro.core.specs import LogitCheck
from k3repro.tasks.check.compare import Observation, distance
from k3repro.tasks.serve.api import Api

_METRIC = "max_logprob_error"
# How often one probe's decode may leave the reference's path and be put back on it.
_MOST_RESTARTS = 8
# How SGLang refuses logprobs with DSpark, up to 0.5.17.
_NO_LOGPROBS = "does not support return_logprob"


class _WrongAnswer(Exception):
    """The server answered, and its answer is wrong in a way that no logprob shows."""


def check_logits(
    api: Api, launch: LaunchRecord, check: LogitCheck | None, reference: Reference | None
) -> Iterator[CheckRecord]:
    """Yield each check as it ends. One that could not run is skipped, never passed."""
    for name, observe in (("logits-prefill", _prefill), ("logits-decode", _decode)):
        blank = CheckRecord(arm=launch.arm, launch=launch.number, name=name, outcome="skipped")
        if check is None or reference is None:
            yield blank.model_copy(update={"reason": "the recipe has no checks.logits"})
            continue
        with step(f"Checking {name} against the reference"):
            try:
                record = _judge(blank, api, observe, reference, check.max_logprob_error)
            except ServerError as error:
                if _NO_LOGPROBS not in str(error):
                    raise
                record = blank.model_copy(update={"reason": f"the server {_NO_LOGPROBS}"})
        log.info("  %s", record.outcome)
        yield record


def _judge(
    blank: CheckRecord,
    api: Api,
    observe: Callable[[Api, Probe], list[Observation]],
    reference: Reference,
    limit: float,
) -> CheckRecord:
    # What one check cached must not stand in for the next one's forward passes.
    api.flush_cache()
    observations: list[Observation] = []
    reason = None
    for probe in reference.probes:
        try:
            observations += observe(api, probe)
        except _WrongAnswer as error:
            reason = f'on probe "{probe.name}", {error}'
    update: dict[str, object] = {"outcome": "failed", "metric": _METRIC, "limit": limit}
    if observations:
        found = distance(observations)
        if math.isinf(found.max_logprob_error):
            reason = "the server gave a logprob that is not finite"
        else:
            update |= {"observed": found.max_logprob_error, "mean_kl": found.mean_kl}
        update |= {"positions": found.positions, "top1_agreement": found.top1_agreement}
        if reason is None and found.max_logprob_error <= limit:
            update["outcome"] = "passed"
    return blank.model_copy(update=update | {"reason": reason})


def _prefill(api: Api, probe: Probe) -> list[Observation]:
    """Teacher-forced: the whole probe in one forward pass."""
    answer = _generate(api, probe, probe.token_ids, new_tokens=1, logprob_start=0)
    # The first token has no distribution before it.
    observed = _observe(answer, "input", probe.positions, skip=1)
    if [token for token, _ in observed] != probe.token_ids[1:]:
        raise _WrongAnswer("the server scored other tokens than it was sent")
    return [observation for _, observation in observed]


def _decode(api: Api, probe: Probe) -> list[Observation]:
    """Greedy generation, compared for as long as it stays on the reference's path.

    Two nearly tied tokens may swap on a correct server. What follows has another context and
    cannot be compared, so generation starts again from the reference's token.
    """
    observations: list[Observation] = []
    done = probe.prompt_tokens
    for _ in range(_MOST_RESTARTS + 1):
        expected = probe.positions[done - 1 :]
        answer = _generate(api, probe, probe.token_ids[:done], len(expected), logprob_start=-1)
        for token, observation in _observe(answer, "output", expected, skip=0):
            observations.append(observation)
            done += 1
            if observation.logprobs[token] < max(observation.logprobs.values()):
                raise _WrongAnswer("greedy decoding did not take the server's own best token")
            if token != observation.expected.token_id:
                break
        if done == len(probe.token_ids):
            return observations
    raise _WrongAnswer(f"decoding left the reference's path more than {_MOST_RESTARTS} times")


def _generate(
    api: Api, probe: Probe, token_ids: list[int], new_tokens: int, logprob_start: int
) -> dict[str, Any]:
    return api.generate(
        {
            "input_ids": token_ids,
            "sampling_params": {"max_new_tokens": new_tokens, "temperature": 0, "ignore_eos": True},
            "return_logprob": True,
            "logprob_start_len": logprob_start,
            "top_logprobs_num": len(probe.positions[0].top_ids),
        }
    )


def _observe(
    answer: dict[str, Any], side: str, expected: list[Position], skip: int
) -> list[tuple[int, Observation]]:
    """Each position's token and what the server said of it, from entries [logprob, id, text]."""
    try:
        chosen = answer["meta_info"][f"{side}_token_logprobs"][skip:]
        tops = answer["meta_info"][f"{side}_top_logprobs"][skip:]
        if not len(chosen) == len(tops) == len(expected):
            raise _WrongAnswer(f"the server scored {len(chosen)} positions, not {len(expected)}")
        return [
            (entry[1], Observation(position, dict(map(_logprob, (*top, entry)))))
            for entry, top, position in zip(chosen, tops, expected, strict=True)
        ]
    except (KeyError, TypeError, IndexError):
        raise ServerError("/generate did not return the logprobs that it was asked for") from None


def _logprob(entry: list[Any]) -> tuple[int, float]:
    # JSON has no NaN or infinity, so SGLang sends null for them.
    return entry[1], math.nan if entry[0] is None else float(entry[0])
