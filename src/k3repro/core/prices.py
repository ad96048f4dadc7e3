"""What hardware costs. Prices are data apart from runs, so any run can be priced anew."""

import datetime
from typing import Annotated, Any

from pydantic import Field

from k3repro.core.spec_base import Spec

HOURS_A_YEAR = 8760

Accelerator = Annotated[str, Field(min_length=1, max_length=100)]
Amount = Annotated[float, Field(ge=1e-6, le=1e12)]
Currency = Annotated[str, Field(pattern=r"^[A-Za-z]{3}$")]
Utilisation = Annotated[float, Field(ge=1e-6, le=1)]


class TokenPrices(Spec):
    input: float = Field(ge=0, le=1e12)
    """The price of a million prompt tokens."""
    output: Amount
    """The price of a million output tokens."""

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class Price(Spec):
    accelerator: Accelerator
    per_gpu_hour: float = Field(ge=0)
    """The rent. For owned hardware, the write-off and the electricity at `gpu_power_w`."""
    currency: str = Field(pattern=r"^[A-Z]{3}$")
    date: datetime.date | None = Field(None, strict=False)
    source: str = Field(min_length=1, max_length=500)
    owned: bool = False
    gpu_power_w: float = 0
    per_kwh: float = 0
    """Of a kWh that reaches the hardware, so with the building's overhead."""
    engineering_per_gpu_hour: float = 0
    utilisation: Utilisation = 1
    per_million_tokens: TokenPrices | None = None
    """Of a hosted API, whose `per_gpu_hour` is 0."""

    @property
    def is_by_token(self) -> bool:
        return self.per_million_tokens is not None

    def at_power(self, gpu_power_w: float | None) -> float:
        """A GPU-hour, with one GPU's measured power in place of the assumed."""
        extra_w = 0 if gpu_power_w is None else gpu_power_w - self.gpu_power_w
        return self.per_gpu_hour + extra_w / 1000 * self.per_kwh

    def __str__(self) -> str:
        when = f", {self.date}" if self.date else ""
        if tokens := self.per_million_tokens:
            both = f"{tokens.input:g} {self.currency} for a million tokens in and {tokens.output:g}"
            return f"{both} for a million out ({self.source}{when})"
        return f"{self.per_gpu_hour:.2f} {self.currency} a GPU-hour ({self.source}{when})"


class Owned(Spec):
    purchase_per_gpu: Amount
    """The price of one GPU, with its share of the server and the network."""
    lifetime_years: float = Field(ge=0.01, le=100)
    """The years over which that price is written off."""
    gpu_power_w: float = Field(ge=0, le=1e5)
    """One GPU's power in watts. It is used where a run measured none."""
    other_power_w: float = Field(0, ge=0, le=1e5)
    """The watts of the rest of the server, for each GPU."""
    electricity_per_kwh: float = Field(ge=0, le=1e9)
    """The price of a kWh."""
    pue: float = Field(1, ge=1, le=10)
    """The data centre's power usage effectiveness, by which power is multiplied."""

    @property
    def per_kwh(self) -> float:
        return self.electricity_per_kwh * self.pue

    @property
    def per_gpu_hour(self) -> float:
        write_off = self.purchase_per_gpu / (self.lifetime_years * HOURS_A_YEAR)
        return write_off + (self.gpu_power_w + self.other_power_w) / 1000 * self.per_kwh


class Engineering(Spec):
    """Work that one kind of hardware needs, spread over a fleet and a time."""

    hours: float = Field(ge=0, le=1e9)
    """The hours of work."""
    per_hour: Amount
    """The price of an hour of that work."""
    over_gpus: int = Field(ge=1, le=10**9)
    """How many GPUs share the cost."""
    over_years: float = Field(ge=0.01, le=100)
    """The years over which it is spread."""

    @property
    def per_gpu_hour(self) -> float:
        return self.hours * self.per_hour / (self.over_gpus * self.over_years * HOURS_A_YEAR)


class PriceList(Spec):
    """A price file."""

    currency: Currency
    """The currency of every amount in the file, as three letters."""
    date: datetime.date | None = Field(strict=False)
    """When the prices held. Write `null` if you do not know."""
    source: str = Field(min_length=1, max_length=500)
    """Where the prices come from."""
    per_gpu_hour: dict[Accelerator, Amount] = {}
    """The rent of a GPU-hour, by accelerator."""
    owned: dict[Accelerator, Owned] = {}
    """The costs of hardware that you own, by accelerator."""
    per_million_tokens: dict[Accelerator, TokenPrices] = {}
    """The prices of a hosted API, by the name that its runs have as their accelerator."""
    engineering: dict[Accelerator, Engineering] = {}
    """The work that an accelerator needs, which is added to its price."""
    utilisation: Utilisation = 1
    """The share of the paid hours in which the hardware serves at the measured load.
    `--utilisation` replaces it.
    """

    @property
    def prices(self) -> dict[str, Price]:
        """By accelerator, in upper case."""
        terms: dict[str, dict[str, Any]] = {
            name: {"per_gpu_hour": amount} for name, amount in self.per_gpu_hour.items()
        }
        for name, one in self.owned.items():
            terms[name] = {
                "owned": True,
                "per_gpu_hour": one.per_gpu_hour,
                "gpu_power_w": one.gpu_power_w,
                "per_kwh": one.per_kwh,
            }
        for name, tokens in self.per_million_tokens.items():
            terms[name] = {"per_gpu_hour": 0, "per_million_tokens": tokens, "utilisation": 1}
        work = {name.upper(): one.per_gpu_hour for name, one in self.engineering.items()}
        shared = self.model_dump(include={"date", "source", "utilisation"})
        return {
            name.upper(): Price(
                accelerator=name.upper(),
                currency=self.currency.upper(),
                engineering_per_gpu_hour=work.get(name.upper(), 0),
                **shared | own,
            )
            for name, own in terms.items()
        }
