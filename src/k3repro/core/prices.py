"""What hardware costs to rent. Prices are data apart from runs, so any run can be priced anew."""

import datetime

from pydantic import Field

from k3repro.core.spec_base import Spec


class Price(Spec):
    accelerator: str = Field(min_length=1, max_length=100)
    per_gpu_hour: float = Field(gt=0, le=1e12)
    currency: str = Field(pattern=r"^[A-Z]{3}$")
    date: datetime.date | None = Field(None, strict=False)
    source: str = Field(min_length=1, max_length=500)

    def __str__(self) -> str:
        when = f", {self.date}" if self.date else ""
        return f"{self.per_gpu_hour:.2f} {self.currency} a GPU-hour ({self.source}{when})"
