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

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Words that imply another kind bring it along. A mere rewording keeps the kind."""
        changed = dict(update or {})
        if self.kind_field not in changed:
            implied = self._implied_kind(vars(self) | changed)
            if implied != self._implied_kind(vars(self)):
                changed[self.kind_field] = implied
        return super().model_copy(update=changed, deep=deep)

    @classmethod
    def _implied_kind(cls, fields: dict[str, Any]) -> Any:
        kind = cls.model_fields[cls.kind_field]
        return kind.get_default(call_default_factory=True, validated_data=fields)
