"""An arm's precision and draft in words, which must match before two engines' speeds compare."""

from k3repro.core.records import RunRecord

UNKNOWN = "unknown"

_SPELLINGS = {"bf16": "bfloat16", "half": "float16", "float": "float32", "fp8_e4m3": "fp8"}


def precision(run: RunRecord, arm: str) -> str:
    """As its recipe sets it. What that leaves out is the model's or the engine's choice."""
    settings = run.served_recipe.settings(arm)
    chosen = run.recipe.flag_rules.precision(settings.flags, settings.env)
    formats = {part: str(one).lower() for part, one in chosen.items() if one not in (None, "auto")}
    words = ", ".join(f"{part} {_SPELLINGS.get(one, one)}" for part, one in formats.items())
    return words or ("the model's own" if _is_known(run) else UNKNOWN)


def draft(run: RunRecord, arm: str) -> str:
    recipe = run.recipe
    if run.origin == "imported":
        return UNKNOWN
    if not (method := recipe.topology(arm).speculation):
        return "none" if _is_known(run) else UNKNOWN
    return method.lower() + (f" with {recipe.draft.name}" if recipe.draft else "")


def _is_known(run: RunRecord) -> bool:
    return run.origin != "imported" and run.recipe.environment.is_launchable
