"""An arm's precision, draft and parallelism in words that are the same for every engine."""

from k3repro.core.records import RunRecord

UNKNOWN = "unknown"

_SPELLINGS = {"bf16": "bfloat16", "half": "float16", "float": "float32", "fp8_e4m3": "fp8"}


def precision(run: RunRecord, arm: str) -> str:
    """As its recipe sets it. What that leaves out is the model's or the engine's choice."""
    settings = run.served_recipe.settings(arm)
    chosen = run.recipe.flag_rules.precision(settings.flags, settings.env)
    formats = {part: str(one).lower() for part, one in chosen.items() if one not in (None, "auto")}
    words = ", ".join(f"{part} {_SPELLINGS.get(one, one)}" for part, one in formats.items())
    if _is_known(run) and run.recipe.is_launched:
        return words or "the model's own"
    return f"said to be {words}" if words else UNKNOWN


def parallelism(run: RunRecord, arm: str) -> str:
    sizes = run.recipe.topology(arm).sizes
    words = ", ".join(f"{name} {size}" for name, size in sizes.items() if size != 1)
    return words or ("none" if _is_known(run) else UNKNOWN)


def draft(run: RunRecord, arm: str) -> str:
    recipe = run.recipe
    if run.origin == "imported":
        return UNKNOWN
    if not (method := recipe.topology(arm).speculation):
        return "none" if _is_known(run) else UNKNOWN
    return method.lower() + (f" with {recipe.draft.name}" if recipe.draft else "")


def _is_known(run: RunRecord) -> bool:
    return run.origin != "imported" and run.recipe.environment.is_launchable
