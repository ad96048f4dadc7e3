"""Reading the tokens and the logprobs of an answer from `/generate`."""

import math
from collections.abc import Sequence
from typing import Any

from k3repro.core.errors import ServerError
from k3repro.engines.client import Ask, WrongAnswer


def generated_ids(answer: dict[str, Any], ask: Ask) -> list[int]:
    ids = answer.get("output_ids")
    if not isinstance(ids, list):
        raise ServerError("/generate did not return the ids of its tokens")
    return ids[-ask.new_tokens :]  # Some releases put the end of the prompt before them.


def scored_ids(answer: dict[str, Any], ask: Ask) -> tuple[list[int], list[dict[int, float]]]:
    sent = ask.token_ids[ask.first :]
    try:
        meta = answer["meta_info"]
        # The entry for the token before the first has no distribution.
        forced, forced_logprobs = _side(meta, "input", 1, sent) if ask.first else ([], [])
        new, new_logprobs = _side(meta, "output", 0) if ask.new_tokens else ([], [])
    except (KeyError, TypeError, IndexError, ValueError):
        raise ServerError("/generate did not return the logprobs that it was asked for") from None
    if ask.first and forced != sent:
        raise WrongAnswer("the server scored other tokens than it was sent")
    return new, forced_logprobs + new_logprobs


def _side(
    meta: dict[str, Any], side: str, skip: int, sent: Sequence[int] = ()
) -> tuple[list[int], list[dict[int, float]]]:
    """From entries of the form [logprob, id, text]."""
    chosen, tops = (meta[f"{side}_{kind}_logprobs"][skip:] for kind in ("token", "top"))
    # SGLang gives the right logprob for a prompt's token with the vocabulary's last id, but id 0.
    last_id = max(sent, default=None)
    for entry, token in zip(chosen, sent, strict=False):
        if (entry[1], token) == (0, last_id):
            entry[1] = token
    logprobs = [dict(map(_logprob, (*top, one))) for one, top in zip(chosen, tops, strict=True)]
    return [entry[1] for entry in chosen], logprobs


def _logprob(entry: list[Any]) -> tuple[int, float]:
    # JSON has no NaN or infinity, so SGLang sends null for them.
    return entry[1], math.nan if entry[0] is None else float(entry[0])
