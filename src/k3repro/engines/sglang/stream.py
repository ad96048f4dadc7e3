"""SGLang's streaming `/generate`: what to send, and what its events mean.

`completion_tokens` is the running total, with or without `--incremental-streaming-output`. That
flag only makes `text` and `output_ids` hold what is new, instead of the whole answer so far.
"""

import msgspec

from k3repro.core.workloads import Sampling
from k3repro.loadgen.dialect import CUT, Dialect, Request, Tally

PATH = "/generate"


def sampling_parameters(output_tokens: int, sampling: Sampling) -> dict[str, object]:
    """All are given, or the model's generation_config.json could supply one."""
    return {
        "max_new_tokens": output_tokens,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k or -1,
        "ignore_eos": sampling.ignore_eos,
    }


def encode_request(token_ids: list[int], output_tokens: int, sampling: Sampling) -> Request:
    parameters = sampling_parameters(output_tokens, sampling)
    body = {"input_ids": token_ids, "sampling_params": parameters, "stream": True}
    return Request(len(token_ids), output_tokens, msgspec.json.encode(body))


class _Finish(msgspec.Struct, gc=False):
    type: str
    message: str | None = None


class _Meta(msgspec.Struct, gc=False):
    completion_tokens: int = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    spec_verify_ct: int | None = None
    finish_reason: _Finish | None = None


class _Event(msgspec.Struct, gc=False):
    meta_info: _Meta | None = None
    error: object = None
    output_ids: msgspec.Raw = msgspec.Raw()


_decode = msgspec.json.Decoder(_Event).decode


class GenerateTally(Tally):
    def __init__(self, error: str | None = None) -> None:
        super().__init__(error)
        self._meta = _Meta()
        self._tokens = 0
        self._newest_ids = msgspec.Raw()

    def add_event(self, data: bytes, time_s: float) -> None:
        try:
            event = _decode(data)
        except (ValueError, RecursionError) as error:
            self._add_undecoded(data, error)
            return
        if event.error is not None:
            self._fail_with(event.error)
        elif (meta := event.meta_info) is not None:
            self._meta = meta
            if meta.completion_tokens > self._tokens:
                self.chunk_times_s.append(time_s)
                self._chunk_tokens.append(meta.completion_tokens - self._tokens)
                self._tokens = meta.completion_tokens
                self._newest_ids = event.output_ids

    def _settle(self, request: Request) -> None:
        meta = self._meta
        self._input_tokens, self._cached_tokens = meta.prompt_tokens, meta.cached_tokens
        self._verify_steps = meta.spec_verify_ct
        if meta.finish_reason is None:
            self.fail(CUT)
        elif meta.finish_reason.type in ("abort", "error"):
            self.fail(f"aborted: {meta.finish_reason.message}")


class KeptTally(GenerateTally):
    """It also keeps the token ids, as JSON until the clock has stopped."""

    def __init__(self) -> None:
        super().__init__()
        self._lists: list[bytes] = []

    def add_event(self, data: bytes, time_s: float) -> None:
        before = self._tokens
        super().add_event(data, time_s)
        if self._tokens > before:
            ids = bytes(self._newest_ids)
            if ids.count(b",") + 1 >= self._tokens:  # It is the whole answer so far.
                self._lists.clear()
            self._lists.append(ids)

    def output_ids(self) -> list[int] | None:
        try:
            lists = [msgspec.json.decode(ids, type=list[int]) for ids in self._lists]
        except msgspec.DecodeError:
            return None
        return [token for ids in lists for token in ids] or None


GENERATE = Dialect(PATH, GenerateTally, KeptTally)
