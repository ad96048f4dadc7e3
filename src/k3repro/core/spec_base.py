"""What all specs share."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Tokens = Annotated[int, Field(ge=1, le=2**24)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Source = Literal["wafer", "upstream", "assumed", "tuned"]

_PART = re.compile(r"(\d{1,7}(?:\.\d+)?)\s*(h(?:ours?|rs?)?|m(?:ins?|inutes?)?|s)\s*", re.I)
_UNIT_S = {"h": 3600, "m": 60, "s": 1}


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Sourced(Spec):
    sources: dict[str, Source] = {}
    """Who chose each of the other keys, flags and variables here: Wafer, the upstream project, an
    assumption, or `tune`. `plan --settings` shows it. Changing a value drops its entry.
    """


def duration_s(text: str) -> float | None:
    """The seconds in `5h`, `90m` or `1h 30min`. None for anything else, a bare number included."""
    if _PART.sub("", text).strip():
        return None
    return sum(float(n) * _UNIT_S[unit[0].lower()] for n, unit in _PART.findall(text)) or None
