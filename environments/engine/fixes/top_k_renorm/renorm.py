"""Top-k and top-p renormalisation in torch.

Like FlashInfer's kernels, both find a threshold for each row and keep every value that reaches
it, ties included. Neither reads a tensor's values on the host, so neither waits for the device.
"""

import torch

# A float32 without its sign has 31 bits, which are searched as two digits.
_LOW_BITS = 16
_LOW_DIGITS = 1 << _LOW_BITS
_HIGH_DIGITS = 1 << (31 - _LOW_BITS)


def top_k_renorm_prob(probs: torch.Tensor, top_k: torch.Tensor | int) -> torch.Tensor:
    """Keep each row's k largest values. k is clamped: SGLang writes "no limit" as 2**30."""
    probs = _as_rows(probs)
    if probs.numel() == 0:
        return probs
    vocabulary = probs.shape[1]
    if isinstance(top_k, torch.Tensor):
        k = _per_row(top_k, probs, torch.int64, "top_k").clamp(1, vocabulary)
        return _keep_from(_value_at(probs, vocabulary - k), probs)
    largest = probs.topk(min(max(int(top_k), 1), vocabulary), dim=1, sorted=False).values
    return _keep_from(largest.amin(dim=1, keepdim=True), probs)


def top_p_renorm_prob(probs: torch.Tensor, top_p: torch.Tensor | float) -> torch.Tensor:
    """Drop each row's smallest values for as long as their sum stays below 1 - p."""
    probs = _as_rows(probs)
    if probs.numel() == 0:
        return probs
    if isinstance(top_p, torch.Tensor):
        top_p = _per_row(top_p, probs, torch.float32, "top_p")
    elif not 0 < top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}")
    # A histogram of masses would avoid the sort, but a GPU adds its floats in any order, and
    # tensor-parallel ranks must agree. Summing upwards loses no small value to rounding.
    ascending = probs.sort(dim=1).values
    dropped = (ascending[:, :-1].cumsum(dim=1) < 1 - top_p).sum(dim=1, keepdim=True)
    return _keep_from(ascending.gather(1, dropped), probs)


def _as_rows(probs: torch.Tensor) -> torch.Tensor:
    if probs.ndim != 2:
        raise ValueError(f"probs must be [rows, vocabulary], not {list(probs.shape)}")
    return probs.float().contiguous()


def _per_row(
    values: torch.Tensor, probs: torch.Tensor, dtype: torch.dtype, name: str
) -> torch.Tensor:
    rows = probs.shape[0]
    if values.numel() not in (1, rows):
        raise ValueError(f"{name} has {values.numel()} values for {rows} rows")
    return values.to(probs.device, dtype).reshape(-1, 1).expand(rows, 1)


def _keep_from(threshold: torch.Tensor, probs: torch.Tensor) -> torch.Tensor:
    kept = probs.masked_fill(probs < threshold, 0)
    return kept.div_(kept.sum(dim=1, keepdim=True))


def _value_at(probs: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
    """What an ascending sort would put at each row's `place`, by radix selection.

    `torch.topk` would need the largest k on the host, and that is the whole vocabulary whenever
    SGLang gets here. Floats that are not negative are ordered as their bits are.
    """
    bits = probs.view(torch.int32)
    # The mask drops the sign, so that -0.0 and NaN cannot index outside the histogram.
    high = ((bits >> _LOW_BITS) & (_HIGH_DIGITS - 1)).long()
    everything = bits.new_ones(()).expand_as(bits)
    high_digit, place = _digit_at(high, everything, _HIGH_DIGITS, place)
    candidates = (high == high_digit).int()
    del high  # Twice the size of `probs`, as is its successor.
    low_digit, _ = _digit_at((bits & (_LOW_DIGITS - 1)).long(), candidates, _LOW_DIGITS, place)
    return ((high_digit << _LOW_BITS) | low_digit).int().view(torch.float32)


def _digit_at(
    digits: torch.Tensor, counted: torch.Tensor, base: int, place: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The digit at `place` among the counted ones, and its place among its equals."""
    counts = counted.new_zeros(digits.shape[0], base).scatter_add_(1, digits, counted)
    up_to = counts.cumsum(dim=1)
    digit = torch.searchsorted(up_to, place, right=True)
    return digit, place - up_to.gather(1, digit) + counts.gather(1, digit)
