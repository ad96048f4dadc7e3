import pytest

from k3repro.core.errors import BadInput
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.provision import locking
from k3repro.tasks.run.order import read_order

BRANCH = ["draft.revision=main"]


@pytest.fixture
def upstream(monkeypatch):
    """What the tag and the branch stand for now, as one repeated digit."""
    now = ["1"]
    monkeypatch.setattr(locking, "resolve_digest", lambda image: f"sha256:{now[0] * 64}")
    monkeypatch.setattr(locking, "resolve_revision", lambda repo, revision: now[0] * 40)
    return now


def digits(recipe):
    return recipe.environment.digest[-1], recipe.draft.revision[-1]


def test_a_lock_holds_until_it_is_updated(upstream):
    loose = load_recipe("wafer-mi355x", BRANCH)
    assert digits(locking.lock_recipe(loose)) == ("1", "1")
    upstream[0] = "2"
    assert digits(locking.lock_recipe(loose)) == ("1", "1")
    assert digits(read_order("wafer-mi355x", BRANCH).recipe) == ("1", "1")
    assert digits(locking.lock_recipe(loose, update=True)) == ("2", "2")


def test_what_the_recipe_pins_is_never_replaced(upstream, home):
    pinned = load_recipe("wafer-mi355x", ["environment=rocm-current"])
    assert locking.lock_recipe(pinned, update=True) == pinned
    assert not home.exists()


@pytest.mark.parametrize("text", ["{", "[]", '{"images": {"a:b": "latest"}}'])
def test_a_damaged_lock_file_is_named(home, text):
    home.mkdir()
    (home / "locks.json").write_text(text)
    with pytest.raises(BadInput, match=r"locks\.json: "):
        read_order("cpu-smoke", [])
