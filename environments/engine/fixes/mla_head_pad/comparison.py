"""Judging a kernel's answer by plain attention."""

from typing import Any

import torch

_MOST_ROWS = 320


def worst_error(output: Any, q: Any, k: Any, v: Any, scale: float) -> float:
    """Of any head of any token, relative to that head's own answer. NaN counts as infinite.

    All four are [tokens, heads, width], for one request whose queries are its last tokens. `k` and
    `v` may have one head for all. Of a long request, evenly spaced tokens are compared.
    """
    rows = torch.linspace(0, len(q) - 1, min(len(q), _MOST_ROWS), device=q.device).round().long()
    future = torch.arange(len(k), device=q.device) > (rows + len(k) - len(q))[:, None]
    errors = []
    for head in range(q.shape[1]):
        keys, values = (x[:, head % x.shape[1]].float() for x in (k, v))
        scores = q[rows, head].float() @ keys.T * scale
        expected = scores.masked_fill(future, -torch.inf).softmax(-1) @ values
        errors.append((output[rows, head] - expected).norm(dim=-1) / expected.norm(dim=-1))
    return float(torch.cat(errors).nan_to_num(torch.inf, torch.inf).max())
