"""What all stored records share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict

Outcome = Literal["passed", "failed", "skipped"]


class Record(BaseModel):
    # A NaN must survive storage as what it is, for the gates to see.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Explained(Record):
    """It has a reason in words, and a kind of reason whose default follows from them."""

    kind_field: ClassVar[str]
    word_fields: ClassVar[frozenset[str]]

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """New words with no kind get their own, as they would in a new record."""
        changed = dict(update or {})
        if self.kind_field not in changed and self.word_fields & changed.keys():
            kind = type(self).model_fields[self.kind_field]
            changed[self.kind_field] = kind.get_default(
                call_default_factory=True, validated_data=vars(self) | changed
            )
        return super().model_copy(update=changed, deep=deep)
