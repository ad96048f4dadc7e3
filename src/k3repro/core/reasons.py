"""Why a cell or a check was skipped, and why a cell is not trusted.

A record holds one of these kinds, which code branches on, beside a sentence for the reader.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar

UNGATED = "its run has not been gated yet"
IMPORTED = "another tool measured it, and nothing checked it"
UNCHECKED = "its server's output was never checked"
OUTSTANDING = "checks that the recipe asks for are outstanding"
UNSCORED = "the last arm has not scored this output"
IN_THE_SCORING = "in the scoring, "


class Exclusion(StrEnum):
    UNGATED = "ungated"
    GATE_FAILED = "gate_failed"
    RATE_LIMITED = "rate_limited"
    """A gate failed, and the server had refused as too many every request that failed."""
    CHECK_FAILED = "check_failed"
    UNCHECKED = "unchecked"
    OUTSTANDING = "outstanding"
    IMPORTED = "imported"
    OTHER = "other"


class CellSkip(StrEnum):
    BUDGET = "budget"
    DROPPED = "dropped"
    """`--resume` left it out."""
    CRASHES = "crashes"
    NO_ROOM = "no_room"
    """The server cannot hold its requests at once."""
    NO_PROMPTS = "no_prompts"
    UNTRUSTABLE = "untrustable"
    """A check has failed on shorter requests."""
    OTHER = "other"


class CheckSkip(StrEnum):
    NOT_ASKED = "not_asked"
    UNSUPPORTED = "unsupported"
    NO_ROOM = "no_room"
    UNSCORED = "unscored"
    """Its evidence is kept, and waits for the last arm."""
    UNSCORABLE = "unscorable"
    """The scorer could not judge its evidence."""
    LAPSED = "lapsed"
    """The load beside it did not hold."""
    INCONCLUSIVE = "inconclusive"
    """It could not have failed, or could have shown nothing new."""
    OTHER = "other"


# Records were first stored with the sentence alone. These are the words that it began with then,
# so they stay as they are when a sentence is reworded.
_EXCLUSIONS = {
    "its run has not been gated": Exclusion.UNGATED,
    "it was never gated": Exclusion.UNGATED,
    "gate ": Exclusion.GATE_FAILED,
    "check ": Exclusion.CHECK_FAILED,
    "its server's output was never checked": Exclusion.UNCHECKED,
    "checks that the recipe asks for": Exclusion.OUTSTANDING,
    "another tool measured it": Exclusion.IMPORTED,
}
_CELL_SKIPS = {
    "the budget of": CellSkip.BUDGET,
    "--resume left": CellSkip.DROPPED,
    "the server went down": CellSkip.CRASHES,
    "they may crash": CellSkip.CRASHES,
    "the server runs at most": CellSkip.NO_ROOM,
    "the server's cache of": CellSkip.NO_ROOM,
    "the model has only": CellSkip.NO_PROMPTS,
    "check ": CellSkip.UNTRUSTABLE,
}
_CHECK_SKIPS = {
    "the last arm has not scored": CheckSkip.UNSCORED,
    "in the scoring, ": CheckSkip.UNSCORABLE,
    "the load beside it did not hold": CheckSkip.LAPSED,
}

_Kind = TypeVar("_Kind")


def stored_exclusion(fields: Mapping[str, object]) -> Exclusion | None:
    """The default of a record that states no kind. So are the next three."""
    words = fields.get("excluded_by")
    return None if words is None else _by_opening(words, _EXCLUSIONS) or Exclusion.OTHER


def stored_cell_skip(fields: Mapping[str, object]) -> CellSkip:
    return _by_opening(fields.get("reason"), _CELL_SKIPS) or CellSkip.OTHER


def stored_check_skip(fields: Mapping[str, object]) -> CheckSkip | None:
    if fields.get("outcome") != "skipped":
        return None
    return _by_opening(fields.get("reason"), _CHECK_SKIPS) or CheckSkip.OTHER


def stored_incompleteness(fields: Mapping[str, object]) -> CheckSkip:
    return _by_opening(fields.get("incomplete"), _CHECK_SKIPS) or CheckSkip.INCONCLUSIVE


def _by_opening(words: object, kinds: Mapping[str, _Kind]) -> _Kind | None:
    return next((kind for start, kind in kinds.items() if str(words).startswith(start)), None)
