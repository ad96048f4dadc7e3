"""What all stored records share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Outcome = Literal["passed", "failed", "skipped"]


class Record(BaseModel):
    # A NaN must survive storage as what it is, for the gates to see.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")
