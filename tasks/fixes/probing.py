"""Probing each arm's fixes in the engine, on the real device."""

from collections.abc import Iterator

from k3repro.core.errors import InfrastructureError
from k3repro.core.records import ProbeRecord
from k3repro.core.secrets import redact_json
from k3repro.core.specs import Recipe
from k3repro.runtimes.engine import Engine
from k3repro.weights import model_files


def probe_fixes(recipe: Recipe, engine: Engine) -> Iterator[ProbeRecord]:
    """Each in a process of its own, since a wrong kernel call can take its process down."""
    wanted = [(arm, name) for arm in recipe.arm_order for name in recipe.arms[arm].fixes]
    if not wanted:
        return
    config = model_files.read_config(model_files.fetch_metadata(recipe.model), recipe.model)
    for arm, name in wanted:
        settings = recipe.settings(arm)
        try:
            answer = engine.call(
                "probe",
                f"Probing fix {name} for arm {arm}",
                env=settings.env,
                uses_gpus=True,
                fix_name=name,
                on_cpu=recipe.environment.vendor == "cpu",
                flags=settings.flags,
                model_config=config,
            )
        except InfrastructureError as error:
            answer = {"verdict": "failed", "evidence": str(error), "hash": None}
        yield ProbeRecord.model_validate(redact_json({"arm": arm, "name": name, **answer}))
