"""What a recipe needs on a machine's disk, as far as that is known without a network."""

from dataclasses import dataclass

from k3repro.core.specs import Model, Recipe

ENGINE_BYTES = {"venv": 6 * 10**9, "container": 100 * 10**9, "host": 0}
"""Upper estimates, since neither a lock nor a manifest says how large its content is unpacked."""


@dataclass(frozen=True)
class Sizes:
    """For a machine that has nothing yet: a plan is often made on another than the one rented."""

    weights_bytes: int | None
    """To download. None if a model does not give its `size_bytes`."""
    engine_bytes: int

    @property
    def disk_bytes(self) -> int | None:
        return None if self.weights_bytes is None else self.weights_bytes + self.engine_bytes


def local_models(recipe: Recipe) -> list[Model]:
    """The models whose weights must be on this machine."""
    if not recipe.is_launched:
        return [recipe.model] if recipe.needs_engine else []
    return recipe.models


def sizes_of(recipe: Recipe) -> Sizes:
    sizes = [m.size_bytes for m in local_models(recipe) if not (m.path or m.generator)]
    return Sizes(
        weights_bytes=None if None in sizes else sum(filter(None, sizes)),
        engine_bytes=ENGINE_BYTES[recipe.environment.runtime] if recipe.needs_engine else 0,
    )
