"""Reading prices: the shipped list, and `--price` over it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from k3repro.core.errors import BadInput
from k3repro.core.prices import Price
from k3repro.environments.tree import parse_file

_SHIPPED = Path(__file__).with_name("prices") / "wafer.yaml"
_OVERRIDE = re.compile(r"\s*([^=]*[^=\s])\s*=\s*(\d{1,9}(?:\.\d+)?)\s*([A-Za-z]{3})?\s*")


def load_prices(overrides: Sequence[str] = ()) -> dict[str, Price]:
    """By accelerator, in upper case."""
    listed: Any = parse_file(_SHIPPED).plain()
    amounts = listed.pop("per_gpu_hour")
    prices = [Price(accelerator=name, per_gpu_hour=n, **listed) for name, n in amounts.items()]
    prices += [_parse(override, listed["currency"]) for override in overrides]
    return {price.accelerator.upper(): price for price in prices}


def _parse(override: str, currency: str) -> Price:
    found = _OVERRIDE.fullmatch(override)
    if not found or not float(found[2]):
        raise BadInput(f"--price {override}: write it as MI355X=2.50 or MI355X=2.18EUR, a GPU-hour")
    return Price(
        accelerator=found[1][:100],
        per_gpu_hour=float(found[2]),
        currency=(found[3] or currency).upper(),
        source="--price",
    )
