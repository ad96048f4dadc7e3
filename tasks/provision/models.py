"""Fetching all that a recipe serves."""

from k3repro.core.specs import Recipe
from k3repro.loadgen.random_prompts import is_plain_random, require_enough_tokens
from k3repro.weights import model_files
from k3repro.weights.model_files import Models


def fetch_models(recipe: Recipe) -> Models:
    """An endpoint has its own weights."""
    draft = None
    if not recipe.needs_engine:
        target = model_files.fetch_description(recipe.model)
    else:
        if len(recipe.models) > 1 and recipe.is_launched:
            # It is small, so trouble with it shows before the long download.
            draft = model_files.fetch_weights(recipe.models[1], tokenizer=False)
        target = model_files.fetch_weights(recipe.model)
    for workload in filter(is_plain_random, recipe.workloads.values()):
        require_enough_tokens(workload.most_requests, target.vocab_size)
    return Models(target, draft)
