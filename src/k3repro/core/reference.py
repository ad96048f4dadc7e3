"""Reference logprobs: what a correct server must answer on the probe texts."""

import hashlib
import math
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from k3repro.core.check_specs import Relation
from k3repro.core.errors import BadInput
from k3repro.core.files import json_sha256, write_atomically

REFERENCE_VERSION = 2
LARGEST_REFERENCE_BYTES = 256 * 2**20

Pass = Literal["prefill", "decode", "long"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Position(_Frozen):
    """A next-token distribution: the token that followed, and the most likely ones, best first."""

    token_id: int
    """The token that followed."""
    logprob: float
    """That token's logprob."""
    top_ids: list[int] = Field(min_length=1)
    """The most likely tokens, best first."""
    top_logprobs: list[float]
    """Their logprobs."""
    tail_mass: float | None = None
    """The probability of all other tokens together."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.top_ids) != len(self.top_logprobs):
            raise ValueError("top_ids and top_logprobs differ in length")
        return self

    @classmethod
    def of(cls, token_id: int, logprobs: dict[int, float], top_k: int) -> Self:
        top = sorted(logprobs.items(), key=lambda item: -item[1])[:top_k]
        return cls(
            token_id=token_id,
            logprob=logprobs[token_id],
            top_ids=[token for token, _ in top],
            top_logprobs=[logprob for _, logprob in top],
            tail_mass=max(0.0, 1 - sum(math.exp(min(0, logprob)) for _, logprob in top)),
        )


class Probe(_Frozen):
    """A prompt and its greedy continuation, with a position for every token from `first` on."""

    name: str
    """The probe's name."""
    token_ids: list[int]
    """The prompt's tokens, and then the continuation's."""
    prompt_tokens: int = Field(ge=1)
    """How many of them are the prompt."""
    positions: list[Position]
    """One for each token from index `first` on."""
    first: int = Field(1, ge=1)
    """The index of the first token that has a position."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if [position.token_id for position in self.positions] != self.token_ids[self.first :]:
            raise ValueError("its positions do not follow its tokens")
        if not self.first <= self.prompt_tokens < len(self.token_ids):
            raise ValueError("it has no continuation")
        return self


class Setup(_Frozen):
    """What decides a server's rounding. What is unknown is None."""

    accelerator: str | None = None
    """What it ran on."""
    engine: str | None = None
    """The engine and its version."""
    dtype: str | None = None
    """The number format of the computation."""
    settings: dict[str, str] = {}
    """The resolved backends, number formats and parallelism."""
    build: str | None = None
    """A hash of the engine's packages, variables and fixes."""


class Noise(_Frozen):
    """How far a correct server lay from the reference, in the worst of its passes."""

    positions: int = Field(ge=1)
    """How many positions were compared."""
    mean_kl: float = Field(ge=0)
    """Their mean KL divergence."""
    typical_kl: float = Field(ge=0)
    """Their typical KL divergence: the square of the mean of its square roots."""
    top1_agreement: float = Field(ge=0, le=1)
    """The share of positions at which both sides had the same best token."""
    measured_on: str = ""
    """The server that it was measured on."""


class Reference(_Frozen):
    format_version: Literal[1, 2] = 2
    """The file's format. Format 1 lacks `made_at`, `setup`, `noise` and `sha256`."""
    model: str
    """The model's name in the recipe."""
    revision: str | None
    """The model's commit, or null."""
    weights_sha256: str | None
    """A hash of the model's files. It is null if the reference came from a server."""
    tokenizer_sha256: str
    """A hash of the tokenizer's files."""
    method: str
    """What computed it, with versions."""
    made_at: datetime | None = None
    """When it was computed."""
    setup: Setup | None = None
    """The settings that decided its rounding."""
    noise: dict[Relation, dict[Pass, Noise]] = {}
    """How far correct servers lay from it: by their relation to it, and then by pass."""
    sha256: str | None = None
    """A hash of all the rest, so that damage shows even where it leaves valid JSON. It is not the
    file's SHA-256.
    """
    probes: list[Probe] = Field(min_length=1)
    """The probe texts, with their logprobs."""

    @property
    def id(self) -> str:
        """The same for every copy of these logprobs, whatever noise has been added since."""
        return hashlib.sha256(self.model_dump_json(include={"probes"}).encode()).hexdigest()[:16]

    @property
    def top_k(self) -> int:
        return len(self.probes[0].positions[0].top_ids)

    def content_sha256(self) -> str:
        return json_sha256(self.model_dump(mode="json", exclude={"sha256"}, exclude_defaults=True))


def write_reference(path: Path, reference: Reference) -> None:
    current = reference.model_copy(update={"format_version": REFERENCE_VERSION})
    sealed = current.model_copy(update={"sha256": current.content_sha256()})
    write_atomically(path, sealed.model_dump_json().encode())


def read_reference(path: Path) -> Reference:
    try:
        if path.stat().st_size > LARGEST_REFERENCE_BYTES:
            raise BadInput(f"{path}: a reference may hold {LARGEST_REFERENCE_BYTES >> 20} MiB")
        reference = Reference.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise BadInput(f"{path}: the reference cannot be read: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format_version",) and isinstance(first["input"], int):
            raise BadInput(f"{path}: its format {first['input']} needs a newer k3repro") from None
        cause = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
        raise BadInput(f"{path}: this is not a whole reference file ({cause})") from None
    if reference.sha256 not in (None, reference.content_sha256()):
        raise BadInput(f"{path}: the reference is damaged: it does not match its own hash")
    return reference
