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
    """Where the expected logprobs come from: `transformers`; `plain-k3`, the forward pass of the
    generated model; `baseline`, the run's own last arm; or the path or URL of a reference file.
    """
    reference_sha256: Sha256 | None = None
    """The hash of the reference file. A URL needs it."""
    probes: int = Field(4, ge=1, le=12)
    """How many of the shipped probe texts are used. A reference file brings its own value of this
    and of the next three keys.
    """
    decode_tokens: int = Field(16, ge=4, le=4096)
    """The tokens generated from each probe."""
    top_k: int = Field(20, ge=1, le=100)
    """The logprobs kept for each position."""
    long_tokens: int | None = Field(None, ge=64, le=2**20)
    """The length of the long probe. Without it there is none."""
    under_load: bool = True
    """Whether to check again at the highest concurrency that was measured."""
    sampled_tokens: int | None = Field(None, ge=0, le=2**16)
    """The tokens drawn to test the sampler. Default: 4,096 with speculation, else 0."""
    max_logprob_error: float = Field(1e-3, gt=0, le=10)
    """The largest error of any logprob, where both sides are float32. If you change it, it applies
    at any precision and replaces the limits on KL divergence.
    """
    max_mean_kl: float = Field(GROSS_ERROR_KL, gt=0, le=1)
    """The ceiling on the mean KL divergence, which catches gross errors. No reference's noise can
    lift it.
    """
    relation: Relation | None = None
    """How the server differs from the reference's, which decides the noise floor that applies.
    Default: as their settings show.
    """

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
    """`gsm8k`; `generated-sums`, which needs no download; or the path of your own questions."""
    questions: int = Field(200, ge=1, le=20_000)
    """How many questions are scored."""
    floor: float | None = Field(None, ge=0, le=1)
    """The share that must be right. The check fails if its whole 95% interval lies below this.
    Without a floor, the score is only reported.
    """
    shots: int = Field(5, ge=0, le=32)
    """The solved examples before each question."""
    answer_tokens: int = Field(512, ge=1, le=2**16)
    """The most tokens in an answer."""
    enough: bool = False
    """Whether reaching the floor is enough to trust a server whose tokens cannot be checked. Its
    figures are then marked `by accuracy`.
    """


class RetrievalCheck(Spec):
    context_tokens: Tokens | None = None
    """The prompt's length. Default: the recipe's longest prompt."""
    needles: int = Field(5, ge=1, le=32)
    """How many codes are hidden in the prompt."""
    floor: float | None = Field(0.8, ge=0, le=1)
    """The share of codes that must be recalled. To have the score only reported, write `false`:
    `null` would bring the default back.
    """

    @field_validator("floor", mode="before")
    @classmethod
    def _false_as_none(cls, floor: object) -> object:
        return None if floor is False else floor

    @field_serializer("floor")
    def _none_as_false(self, floor: float | None) -> float | Literal[False]:
        return False if floor is None else floor


class Checks(Spec):
    logits: LogitCheck | None = None
    """Compares the server's logprobs and tokens with a reference. Without it, no cell is trusted,
    unless accuracy is `enough`.
    """
    accuracy: AccuracyCheck | None = None
    """Asks questions that have known answers."""
    retrieval: RetrievalCheck | None = None
    """Asks for codes that are hidden in a long prompt."""

    @property
    def accuracy_is_enough(self) -> bool:
        return bool(self.accuracy and self.accuracy.enough)
