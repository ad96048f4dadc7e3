"""Seeded choices. They come from SHAKE-256, whose stream no release of NumPy can change."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Seed = Sequence[object]


def words(seed: Seed, count: int) -> NDArray[np.uint32]:
    stream = hashlib.shake_256(json.dumps(list(seed)).encode())
    return np.frombuffer(stream.digest(4 * count), dtype="<u4")


def shuffled(seed: Seed, count: int) -> list[int]:
    """The numbers below `count`."""
    order: list[int] = np.argsort(words(seed, count), kind="stable").tolist()
    return order


def poisson_arrivals_s(seed: Seed, count: int, rate: float) -> list[float]:
    """Given their number, Poisson arrivals are uniform. So a cell offers exactly its rate."""
    return [word / 2**32 * count / rate for word in sorted(words(seed, count).tolist())]
