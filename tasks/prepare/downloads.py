"""Fetching everything before the GPUs are rented."""

from pathlib import Path

from k3repro.core.specs import Recipe
from k3repro.engines.registry import engine_kind
from k3repro.machines.nodes import Node
from k3repro.tasks.accuracy.questions import questions_for
from k3repro.tasks.check.reference import fetch_reference
from k3repro.tasks.doctor.findings import as_error
from k3repro.tasks.doctor.supplies import supply_findings
from k3repro.tasks.provision.engine import ready_engine
from k3repro.tasks.provision.locking import lock_recipe
from k3repro.tasks.provision.models import fetch_models
from k3repro.tasks.traffic.corpus import fetch_corpus
from k3repro.tasks.traffic.preparation import prepare_material
from k3repro.weights.model_view import view_of


def prepare_recipe(recipe: Recipe) -> dict[str, str]:
    """Returns what is now on this machine, and where."""
    kind = engine_kind(recipe.environment)
    if error := as_error(supply_findings(recipe, [Node()])):
        raise error
    recipe = lock_recipe(recipe)
    engine = ready_engine(recipe)
    prepare_material(recipe, engine)
    exam = questions_for(recipe, engine).exam
    corpus = recipe.corpus if recipe.uses_text else None
    logits = recipe.checks.logits
    records = fetch_models(recipe)
    for record in filter(None, records):
        view_of(Path(record.path))  # The commands that `plan` prints name it.
    fetched = zip(recipe.models, records, strict=False)
    return {
        recipe.environment.name: kind.named(engine.built),
        **{model.name: record.path for model, record in fetched if record},
        **({corpus.name: str(fetch_corpus(corpus))} if corpus else {}),
        **({exam.name: str(exam.path)} if exam else {}),
        **({"reference": str(fetch_reference(logits))} if logits and logits.reference_file else {}),
    }
