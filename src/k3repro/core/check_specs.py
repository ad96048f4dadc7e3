"""What a server's output is held to."""

from typing import Literal

from pydantic import Field, field_serializer, field_validator

from k3repro.core.spec_base import Sha256, Spec, Tokens

COMPUTED_REFERENCES = ("transformers", "plain-k3")
SELF_REFERENCE = "baseline"
"""The run's last arm supplies the reference."""
GENERATED_DATASET = "generated-sums"
NAMED_DATASETS = ("gsm8k", GENERATED_DATASET)
GROSS_ERROR_KL = 0.05
CHECKS_AT_ONCE = 16
SAMPLED_WHEN_SPECULATING = 4096

Relation = Literal["same-config", "changed-kernels", "other-hardware"]
"""How a server differs from the one that it is compared with, from least to most."""


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://"))


class LogitCheck(Spec):
    reference: str = "transformers"
    """One of `COMPUTED_REFERENCES`, `SELF_REFERENCE`, or the path or URL of a reference file."""
    reference_sha256: Sha256 | None = None
    probes: int = Field(4, ge=1, le=12)
    """How many of the shipped texts. This and the next three size a reference that is made."""
    decode_tokens: int = Field(16, ge=4, le=4096)
    top_k: int = Field(20, ge=1, le=100)
    long_tokens: int | None = Field(None, ge=64, le=2**20)
    under_load: bool = True
    sampled_tokens: int | None = Field(None, ge=0, le=2**16)
    """By default `SAMPLED_WHEN_SPECULATING` for an arm that speculates, and none for another."""
    max_logprob_error: float = Field(1e-3, gt=0, le=10)
    """The limit where both sides are float32. Any other value replaces the limits on KL."""
    max_mean_kl: float = Field(GROSS_ERROR_KL, gt=0, le=1)
    """The ceiling, which no reference's noise can lift."""
    relation: Relation | None = None
    """In place of what the two servers' settings show."""

    @property
    def is_computed(self) -> bool:
        return self.reference in COMPUTED_REFERENCES

    @property
    def reference_file(self) -> str | None:
        """A path or a URL."""
        return None if self.is_computed or self.reference == SELF_REFERENCE else self.reference

    def tokens_to_sample(self, speculates: bool) -> int:
        by_default = SAMPLED_WHEN_SPECULATING if speculates else 0
        return by_default if self.sampled_tokens is None else self.sampled_tokens


class AccuracyCheck(Spec):
    dataset: str = "gsm8k"
    """One of `NAMED_DATASETS`, or the path of the user's questions."""
    questions: int = Field(200, ge=1, le=20_000)
    floor: float | None = Field(None, ge=0, le=1)
    shots: int = Field(5, ge=0, le=32)
    answer_tokens: int = Field(512, ge=1, le=2**16)


class RetrievalCheck(Spec):
    context_tokens: Tokens | None = None
    """By default, the longest prompt of the recipe's workloads."""
    needles: int = Field(5, ge=1, le=32)
    floor: float | None = Field(0.8, ge=0, le=1)
    """A recipe says `false` for none, since its `null` would bring the default back."""

    @field_validator("floor", mode="before")
    @classmethod
    def _false_as_none(cls, floor: object) -> object:
        return None if floor is False else floor

    @field_serializer("floor")
    def _none_as_false(self, floor: float | None) -> float | Literal[False]:
        return False if floor is None else floor


class Checks(Spec):
    logits: LogitCheck | None = None
    accuracy: AccuracyCheck | None = None
    retrieval: RetrievalCheck | None = None
