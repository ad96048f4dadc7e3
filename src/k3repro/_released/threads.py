"""Two type variables that were public."""

from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
