"""Reading the logprobs of a completion, as vLLM, SGLang and llama.cpp state them.

A token's text does not identify it, so only a server that states ids can be checked.
"""

import math
from typing import Any

from k3repro.engines.client import Unsupported
from k3repro.engines.openai.stream import COMPLETIONS

PATH = COMPLETIONS.path
_VLLM_ID = "token_id:"


_Entry = tuple[int, dict[int, float]]
"""A token, and every logprob that was given in its place."""


def entries_of(choice: dict[str, Any], skip: int) -> list[_Entry]:
    try:
        match choice.get("logprobs"):
            case {"content": [*content]}:
                return [
                    (
                        one["id"],
                        {e["id"]: _value(e["logprob"]) for e in (*one["top_logprobs"], one)},
                    )
                    for one in content[skip:]
                ]
            case {"tokens": [*tokens], "token_logprobs": [*own], "top_logprobs": [*tops]}:
                return [
                    (_id(token), {_id(t): _value(v) for t, v in (top | {token: value}).items()})
                    for token, value, top in list(zip(tokens, own, tops, strict=True))[skip:]
                ]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Unsupported(f"{PATH} does not name the tokens of its logprobs by id") from None
    raise Unsupported(f"{PATH} gives no logprobs")


def _id(token: str) -> int:
    if not token.startswith(_VLLM_ID):
        raise ValueError(token)
    return int(token.removeprefix(_VLLM_ID))


def _value(logprob: float | None) -> float:
    return math.nan if logprob is None else float(logprob)
