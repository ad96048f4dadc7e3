"""What a server that is known only by its OpenAI API can do, and what that leaves inexact."""

from dataclasses import dataclass
from typing import Literal

from k3repro.core.spec_base import Spec, Tokens


class Abilities(Spec):
    model: str
    """The name that requests ask for."""
    owner: str | None = None
    """Whom its list of models names as the owner. Most engines give their own name."""
    token_ids: bool
    """Whether its completions take a prompt as token ids."""
    text: bool
    """Whether its completions take text."""
    chat: bool
    """Whether it has chat completions."""
    tokenizer: bool = False
    """Whether its `/tokenize` gives the ids of a chat."""
    names_tokens: bool = False
    """Whether it gives the ids of what it generates, which the logit and token checks need."""
    cold_by: Literal["cache_salt", "cache_prompt"] | None = None
    """The option that keeps token ids that it has seen before out of its prefix cache."""
    refused: list[str] = []
    """The options that it refuses, which are left out."""
    context_tokens: Tokens | None = None
    """The longest request that it says that it takes."""

    def may_time_ids(self, shares_prefixes: bool) -> bool:
        """Ids are the same in every run, and must not be found in the cache. Text gets a tag."""
        is_cold = self.cold_by == "cache_salt" or (self.cold_by and not shares_prefixes)
        return self.token_ids and bool(is_cold or not (self.text or self.chat))


@dataclass(frozen=True)
class Leeway:
    """What such a server is not held to in one workload. What it makes of that is marked."""

    as_text: bool
    """Its prompts go as text, so their lengths may be off."""
    refused: frozenset[str]
