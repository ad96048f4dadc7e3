"""A made-up credential, and a process that has seen none."""

import pytest

from k3repro.core import secrets, withheld
from k3repro.environments.loading import credentials

MADE_UP = "madeUp7Qx9Zk"


def forget():
    """As if a new process began."""
    for held in (secrets._passed, withheld._real_texts, withheld._names):
        held.clear()
    credentials._warn.cache_clear()


@pytest.fixture(autouse=True)
def _new_process():
    forget()
    yield
    forget()


def files_with(text, folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in found if text.encode() in path.read_bytes()]
