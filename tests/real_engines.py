"""Real engines, made ready without a flow."""

from k3repro.runtimes.engine import inspect_engine
from k3repro.tasks.check.reference import computed_reference
from k3repro.tasks.provision.engine import provision_engine
from k3repro.weights.generated import generate_models
from k3repro.weights.model_files import fetch_weights

# Test files run side by side, one on each core.
ONE_THREAD = "environment.env.OMP_NUM_THREADS=1"


def provision_with_reference(recipe):
    """The engine, the weights and the reference that a run of the recipe would use."""
    engine = provision_engine(recipe.environment)
    generate_models(recipe, engine)
    weights = fetch_weights(recipe.model)
    built = inspect_engine(engine)
    return (
        engine,
        weights,
        computed_reference(recipe.checks.logits, recipe.model, weights, engine, built),
    )
