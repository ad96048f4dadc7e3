import os
from pathlib import Path

import pytest

from k3repro.core.errors import BadInput, DownloadError, InfrastructureError
from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.environments.loading.packages import read_lock
from k3repro.runtimes.venv import VenvRuntime
from k3repro.tasks.provision.latest import latest_overrides, note_chosen
from k3repro.tasks.provision.locking import lock_recipe
from tests.doubles.fake_engine import write_wheel
from tests.doubles.fake_registry import DIGEST, Registry

ROCM = "-rocm720-mi35x"


@pytest.fixture
def registry():
    registry = Registry()
    yield registry
    registry.close()


def on_registry(registry, name, *overrides):
    image = f"environment.image={registry.host}/team/engine:v1"
    return load_recipe(name, [image, *overrides])


def moved(recipe):
    return with_overrides(recipe, latest_overrides(recipe))


@pytest.mark.parametrize(
    ("name", "pattern", "newest", "others"),
    [
        ("wafer-b300", None, "v0.5.23", ["v0.5.9", "v1.0.0rc1", "v1.0.1-runtime", f"v1.0.1{ROCM}", "latest"]),
        ("wafer-b300", None, "v1.0.1", ["v0.5.23.post2"]),
        ("wafer-b300", r"v.*", "v1.0.0", ["v1.0.0rc2"]),
        ("wafer-b300", r"nightly-dev-\d{8}-[0-9a-f]{8}", "nightly-dev-20261120-03fde9cc", ["nightly-dev-20261119-99999999"]),
        ("wafer-mi355x", None, f"v0.5.23.post1{ROCM}", [f"v0.5.23{ROCM}", "v1.0.1-rocm720-mi30x"]),
        ("wafer-mi355x", None, f"v0.5.23{ROCM}-20261109", [f"v0.5.23{ROCM}", f"v0.5.23{ROCM}-20261031", "v0.5.23-rocm10-mi35x-20261118"]),
    ],
)  # fmt: skip
def test_the_newest_matching_tag_is_run_by_digest(registry, home, name, pattern, newest, others):
    registry.tags = [*others, newest, "a", "b", "c"]
    chosen = [f"environment.latest_tags='{pattern}'"] if pattern else []
    recipe = on_registry(registry, name, *chosen)
    tonight = moved(recipe)
    assert tonight.environment.image == f"{registry.host}/team/engine:{newest}"
    assert tonight.environment.digest == DIGEST
    assert tonight.environment.name == f"{recipe.environment.name}-latest"
    assert tonight.settings("tuned") == recipe.settings("tuned")
    assert lock_recipe(tonight) == tonight
    assert not (home / "locks.json").exists()


def test_each_night_asks_again(registry):
    recipe = on_registry(registry, "wafer-b300")
    for tag in ("v1.0", "v1.1"):
        registry.tags.append(tag)
        assert moved(recipe).environment.image.endswith(tag)


def test_a_registry_without_a_match_or_an_answer(registry):
    recipe = on_registry(registry, "wafer-b300")
    with pytest.raises(BadInput, match=r"no tag of .* correct environment.latest_tags"):
        latest_overrides(recipe)
    for status, cause in ((429, "rate limit"), (200, "did not answer with the tags")):
        registry.status = status
        with pytest.raises(DownloadError, match=cause):
            latest_overrides(recipe)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("environment.runtime=host", "whose runtime is host"),
        ("server.endpoint=http://127.0.0.1:1", "a server that you started"),
        ("environment.latest_tags=null", "set environment.latest_tags"),
        ("environment.latest_tags=v(", "no regular expression"),
    ],
)
def test_what_has_no_latest_is_refused(registry, override, message):
    with pytest.raises(BadInput, match=message):
        latest_overrides(on_registry(registry, "wafer-b300", override))


@pytest.fixture
def publish(toy, tmp_path, monkeypatch):
    """Adds wheels to an index that has those of the toy recipe's lock."""
    monkeypatch.setenv("K3REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))

    def add(*releases, requires=()):
        for release in releases:
            write_wheel(tmp_path / "index", *release.split("=="), {}, requires)

    add("sglang==0.0.1", requires=["torch", "for-images"])
    add("torch==0.0.2", "kept==1", "pinned==1")
    (tmp_path / "lock.txt").write_text("sglang==0.0.1\ntorch==0.0.2\nkept==1\npinned==1\n")
    return add


@pytest.mark.slow
def test_a_lock_moves_as_far_as_the_new_release_needs(toy, publish):
    recipe = load_recipe(str(toy))
    publish("kept==2", "pinned==2", "pinned==3", "beneath==1", "sglang==0.2rc1")
    publish("library==1", requires=["beneath"])
    left_out = ["torch==9", "for-images", "kernels==1", "cuda-toolkit", "tests; extra == 'test'"]
    publish("sglang==0.1", requires=["kept", "pinned==2", "library>=1", *left_out])
    tonight = moved(recipe).environment
    wanted = {"sglang": "0.1", "kept": "1", "pinned": "2", "library": "1", "beneath": "1"}
    assert read_lock(Path(tonight.lock)) == wanted | {"torch": "0.0.2"}
    assert Path(f"{VenvRuntime(tonight).folder}.chosen").exists()


@pytest.mark.slow
def test_a_release_that_cannot_be_installed_is_not_passed_over(toy, publish):
    publish("sglang==0.1", requires=["unpublished"])
    with pytest.raises(InfrastructureError, match=r"could not be locked.*unpublished"):
        latest_overrides(load_recipe(str(toy)))


@pytest.mark.slow
def test_only_the_latest_tracks_old_engines_are_removed(toy, publish):
    recipe = load_recipe(str(toy))
    environments = [recipe.environment.model_copy(update={"name": name}) for name in "abc"]
    old, recent, pinned = (VenvRuntime(environment).folder for environment in environments)
    for folder in (old, recent, pinned):
        folder.mkdir(parents=True)
    note_chosen(environments[0])
    for path in old.parent.iterdir():
        os.utime(path, (0, 0))
    note_chosen(environments[1])
    assert latest_overrides(recipe) == []
    assert [folder.exists() for folder in (old, recent, pinned)] == [False, True, True]
