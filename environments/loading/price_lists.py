"""Reading prices: the shipped lists, the home's, and the command line's over them."""

import re
from collections.abc import Sequence
from pathlib import Path

from k3repro.core.errors import BadInput, suggestion
from k3repro.core.paths import home_dir
from k3repro.core.prices import Price, PriceList, TokenPrices
from k3repro.core.progress import log
from k3repro.environments.loading.tree import parse_file
from k3repro.environments.loading.validation import validate_as

DEFAULT = "default"
"""The name of Wafer's list with the home's over it."""

_SHIPPED = Path(__file__).parents[1] / "prices"
_SUFFIXES = (".yaml", ".yml", ".json")
_AMOUNT = r"\s*+(\d{1,9}(?:\.\d{1,9})?)\s*+"
_OVERRIDE = re.compile(rf"\s*+([^=]++)=(?:{_AMOUNT}/)?{_AMOUNT}([A-Za-z]{{3}})?\s*")

Prices = dict[str, Price]
"""By accelerator, in upper case."""


def load_prices(overrides: Sequence[str] = ()) -> Prices:
    """Each accelerator's last price, in whatever currency. They are not for comparing."""
    listed = _default_prices(home_dir(), strict=False)
    given = [_parse(override, listed[-1].currency) for override in overrides]
    return {price.accelerator: price for price in (*listed, *given)}


def comparable_prices(
    home: Path,
    list_or_file: str | None = None,
    overrides: Sequence[str] = (),
    currency: str | None = None,
) -> Prices:
    """In one currency: the one asked for, or else that of the last price."""
    if currency is not None and not re.fullmatch(r"[A-Za-z]{3}", currency):
        raise BadInput(f"--currency {currency}: write its three letters, such as EUR")
    if list_or_file is None or list_or_file.casefold() == DEFAULT:
        listed = _default_prices(home, strict=True)
    else:
        listed = [*read_prices(_find(home, list_or_file)).values()]
    given = [_parse(override, currency or listed[-1].currency) for override in overrides]
    currency = (currency or [*listed, *given][-1].currency).upper()
    if other := next((price for price in given if price.currency != currency), None):
        raise BadInput(
            f"--price gives {other.accelerator} in {other.currency}, and the comparison is in "
            f"{currency}; nothing is converted, so give every price in one currency"
        )
    prices = _in_currency(listed, currency)
    for price in given:
        # A new rent changes neither how busy the hardware is nor the work that it needs.
        old = price if price.is_by_token else prices.get(price.accelerator, price)
        kept = old.model_dump(include={"utilisation", "engineering_per_gpu_hour"})
        prices[price.accelerator] = price.model_copy(update=kept)
    if not prices:
        raise BadInput(f"no price is in {currency}; give some with --price or --prices")
    return prices


def price_lists(home: Path) -> dict[str, Prices]:
    """Every list that has a name. A bad file is named and left out."""
    shipped, own = _read_all(_SHIPPED, strict=True), _read_all(home / "prices", strict=False)
    listed = [price for prices in (shipped["wafer"], *own.values()) for price in prices.values()]
    return shipped | own | {DEFAULT: _in_currency(listed, listed[-1].currency)}


def read_prices(path: Path) -> Prices:
    tree = parse_file(path)
    listed = validate_as(PriceList, tree)
    seen = set()
    for part in ("per_gpu_hour", "owned", "per_million_tokens"):
        for name in getattr(listed, part):
            if name.upper() in seen:
                where = tree.nearest((part, name))[0].where
                raise BadInput(f"{where}: {name} is priced twice; put one price in another file")
            seen.add(name.upper())
    if not seen:
        raise BadInput(
            f"{path} prices nothing; add `per_gpu_hour`, `owned` or `per_million_tokens`"
        )
    for name in listed.engineering:
        if name.upper() not in seen:
            where = tree.nearest(("engineering", name))[0].where
            raise BadInput(f"{where}: the file has no price of {name}; {suggestion(name, seen)}")
    return listed.prices


def _files(folder: Path) -> dict[str, Path]:
    found = sorted(folder.glob("[!.]*"))
    return {path.stem.casefold(): path for path in found if path.suffix.lower() in _SUFFIXES}


def _find(home: Path, name: str) -> Path:
    named = _files(_SHIPPED) | _files(home / "prices")
    if (path := named.get(name.casefold(), Path(name).expanduser())).is_file():
        return path
    raise BadInput(f'--prices: "{name}" is neither a file nor a list; {suggestion(name, named)}')


def _read_all(folder: Path, strict: bool) -> dict[str, Prices]:
    found = {}
    for name, path in _files(folder).items():
        try:
            found[name] = read_prices(path)
        except BadInput as error:
            if strict:
                raise
            log.warning("These prices are left out: %s", error)
    return found


def _default_prices(home: Path, strict: bool) -> list[Price]:
    lists = (read_prices(_SHIPPED / "wafer.yaml"), *_read_all(home / "prices", strict).values())
    return [price for prices in lists for price in prices.values()]


def _in_currency(listed: Sequence[Price], currency: str) -> Prices:
    return {price.accelerator: price for price in listed if price.currency == currency}


def _parse(override: str, currency: str) -> Price:
    found = _OVERRIDE.fullmatch(override)
    if not found or float(found[3]) < 1e-6:
        raise BadInput(
            f"--price {override}: write it as MI355X=2.50 or MI355X=2.18EUR, a GPU-hour, or as "
            "API=3/15, a million tokens in and out"
        )
    name, of_input, amount, own_currency = found.groups()
    tokens = TokenPrices(input=float(of_input), output=float(amount)) if of_input else None
    return Price(
        accelerator=name.strip().upper()[:100],
        per_gpu_hour=0 if tokens else float(amount),
        per_million_tokens=tokens,
        currency=(own_currency or currency).upper(),
        source="--price",
    )
