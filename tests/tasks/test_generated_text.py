"""The corpus, the questions and the floors of a run that downloads nothing."""

import re

import pytest

from k3repro.core.errors import BadInput
from k3repro.core.specs import Recipe
from k3repro.environments.loading.loader import load_recipe, with_overrides
from k3repro.tasks.accuracy.dataset import load_dataset
from k3repro.tasks.traffic.corpus import corpus_passages, fetch_corpus


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("K3REPRO_CACHE", str(tmp_path))


def test_the_corpus_has_its_pinned_bytes_and_is_made_again_when_damaged():
    corpus = load_recipe("cpu-rehearsal").corpus
    fetch_corpus(corpus).write_text("damaged")
    assert len(corpus_passages(corpus)) == 480
    with pytest.raises(BadInput, match="generator sentences has the SHA-256"):
        fetch_corpus(corpus.model_copy(update={"sha256": "0" * 64}))


def test_a_users_corpus_replaces_the_generator(tmp_path):
    (tmp_path / "mine.txt").write_text("One.\n\nTwo.")
    corpus = load_recipe("cpu-rehearsal", [f"corpus={tmp_path / 'mine.txt'}"]).corpus
    assert (corpus.generator, corpus_passages(corpus)) == (None, ["One.", "Two."])


def test_every_question_has_its_sum_for_an_answer():
    dataset = load_dataset(load_recipe("cpu-rehearsal").checks.accuracy.dataset)
    assert (dataset.name, len(dataset.problems)) == ("generated-sums", 400)
    for problem in dataset.problems:
        assert int(problem.expected) == sum(map(int, re.findall(r"\d+", problem.question)))


def test_retrieval_stays_without_a_floor_when_stored_or_overridden():
    recipe = load_recipe("cpu-rehearsal")
    stored = Recipe.model_validate_json(recipe.model_dump_json())
    for kept in (recipe, stored, with_overrides(recipe, ["seed=1"])):
        assert kept.checks.retrieval.floor is None
    assert with_overrides(recipe, ["checks.retrieval.floor=null"]).checks.retrieval.floor == 0.8
