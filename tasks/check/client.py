"""Asking a server for tokens and their logprobs."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from k3repro.core.check_records import Transcript
from k3repro.core.errors import ServerError
from k3repro.core.reference import Setup
from k3repro.core.workloads import Sampling
from k3repro.tasks.serve.api import Api

GREEDY = Sampling()
# How SGLang refuses logprobs with DSpark, up to 0.5.17.
_NO_LOGPROBS = "does not support return_logprob"
_DECIDES_ROUNDING = re.compile(
    r"(attention|attn|mamba|runner|gemm|a2a)_backend$|dtype$|all_reduce|symm_mem|deterministic"
    r"|^(quantization|speculative_algorithm|chunked_prefill_size|(tp|dp|pp|ep|dcp)_size)$"
)


class Unsupported(Exception):
    """The server cannot give what was asked for. The check is skipped, with this as its reason."""


class WrongAnswer(Exception):
    """The server answered, and its answer is wrong in a way that no logprob shows."""


@dataclass(frozen=True)
class Ask:
    probe: str
    token_ids: list[int]
    new_tokens: int = 0
    first: int | None = None
    """The first token of the prompt to be scored. By default, none is."""
    top_k: int = 0
    """How many logprobs each position lists. With 0, none are asked for."""
    sampling: Sampling = GREEDY


class Client(Protocol):
    def send(self, ask: Ask) -> Transcript: ...

    def forget(self) -> None:
        """Empty the prefix cache, so that it cannot stand in for a forward pass."""

    def text(self, token_ids: Sequence[int]) -> str | None:
        """None if the server cannot say."""


def served_setup(
    info: dict[str, Any], accelerator: str | None = None, build: str | None = None
) -> Setup:
    """From SGLang's `/server_info`."""
    return Setup(
        accelerator=accelerator,
        engine=f"SGLang {info['version']}" if "version" in info else None,
        dtype=info.get("dtype"),
        settings={
            name: str(value)
            for name, value in sorted(info.items())
            if _DECIDES_ROUNDING.search(name) and value not in (None, False, "auto")
        },
        build=build,
    )


class SglangClient:
    def __init__(self, api: Api) -> None:
        self._api = api

    def send(self, ask: Ask) -> Transcript:
        sampling, prompt_tokens = ask.sampling, len(ask.token_ids)
        first = ask.first or prompt_tokens
        body: dict[str, object] = {
            "input_ids": ask.token_ids,
            # All three are given, or the model's generation_config.json could supply one.
            "sampling_params": {
                "max_new_tokens": max(1, ask.new_tokens),
                "temperature": sampling.temperature,
                "top_p": sampling.top_p,
                "top_k": sampling.top_k or -1,
                "ignore_eos": True,
            },
        }
        if ask.top_k:
            start = first - 1 if ask.first else -1
            body |= {"return_logprob": True, "logprob_start_len": start}
            body |= {"top_logprobs_num": ask.top_k}
        try:
            answer = _unless_aborted(self._api.generate(body))
        except ServerError as error:
            if _NO_LOGPROBS in str(error):
                raise Unsupported(f"the server {_NO_LOGPROBS}") from None
            raise
        new, logprobs = _scored(answer, ask) if ask.top_k else (_generated(answer, ask), None)
        if len(new) != ask.new_tokens:
            raise WrongAnswer(f"the server gave {len(new)} tokens, not {ask.new_tokens}")
        return Transcript(
            probe=ask.probe,
            token_ids=[*ask.token_ids, *new],
            prompt_tokens=prompt_tokens,
            first=first,
            logprobs=logprobs,
            sampling=sampling,
        )

    def forget(self) -> None:
        self._api.flush_cache()

    def text(self, token_ids: Sequence[int]) -> str | None:
        with contextlib.suppress(ServerError):
            return self._api.detokenise(token_ids)
        return None


def _unless_aborted(answer: dict[str, Any]) -> dict[str, Any]:
    """An abort that has no status of its own comes inside a 200, and is no wrong answer."""
    match answer:
        case {"meta_info": {"finish_reason": {"type": "abort"} as end}}:
            raise ServerError(f"/generate broke an answer off: {end.get('message')}")
    return answer


def _generated(answer: dict[str, Any], ask: Ask) -> list[int]:
    ids = answer.get("output_ids")
    if not isinstance(ids, list):
        raise ServerError("/generate did not return the ids of its tokens")
    return ids[-ask.new_tokens :]  # Some releases put the end of the prompt before them.


def _scored(answer: dict[str, Any], ask: Ask) -> tuple[list[int], list[dict[int, float]]]:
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
