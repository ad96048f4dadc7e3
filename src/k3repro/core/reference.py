"""Reference logprobs: what a correct server must answer on the probe texts."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from k3repro.core.errors import BadInput

LARGEST_REFERENCE_BYTES = 256 * 2**20


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Position(_Frozen):
    """A next-token distribution: the token that followed, and the most likely ones, best first."""

    token_id: int
    logprob: float
    top_ids: list[int] = Field(min_length=1)
    top_logprobs: list[float]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.top_ids) != len(self.top_logprobs):
            raise ValueError("top_ids and top_logprobs differ in length")
        return self


class Probe(_Frozen):
    """A prompt and its greedy continuation, with a position for every token but the first."""

    name: str
    token_ids: list[int]
    prompt_tokens: int = Field(ge=1)
    positions: list[Position]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if [position.token_id for position in self.positions] != self.token_ids[1:]:
            raise ValueError("its positions do not follow its tokens")
        if self.prompt_tokens >= len(self.token_ids):
            raise ValueError("it has no continuation")
        return self


class Reference(_Frozen):
    format_version: Literal[1] = 1
    model: str
    revision: str | None
    weights_sha256: str
    tokenizer_sha256: str
    method: str
    """What computed it, with versions."""
    probes: list[Probe] = Field(min_length=1)


def read_reference(path: Path) -> Reference:
    try:
        if path.stat().st_size > LARGEST_REFERENCE_BYTES:
            raise BadInput(f"{path}: a reference may hold {LARGEST_REFERENCE_BYTES >> 20} MiB")
        return Reference.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise BadInput(f"{path}: the reference cannot be read: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
        raise BadInput(f"{path}: this is not a whole reference file ({cause})") from None
