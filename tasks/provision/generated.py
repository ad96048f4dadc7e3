"""Models with seeded random weights, which the engine makes once and the cache keeps."""

import shutil
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.core.files import file_sha256, json_sha256, locked
from k3repro.core.paths import cache_dir
from k3repro.core.specs import Model, Recipe
from k3repro.environments.catalog import ROOT
from k3repro.tasks.provision import shards
from k3repro.tasks.provision.engine import Engine, open_folder, scratch_folder

_JOB = "k3_mini.generate"
_SOURCES = ("generate.py", "layout.py", "tokenizer.py")
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


def is_generated(model: Model) -> bool:
    return model.generator is not None and model.path is None


def folder_of(model: Model) -> Path:
    """Where its files are, or will be. The name covers all that decides their bytes."""
    sources = [file_sha256(ROOT / "engine" / "k3_mini" / name) for name in _SOURCES]
    key = json_sha256([model.config, model.seed, sources])
    return cache_dir() / "generated" / f"{model.generator}-{key[:16]}"


def is_made(model: Model) -> bool:
    folder = folder_of(model)
    return all((folder / name).is_file() for name in _FILES) and not shards.find_faults(folder)


def made_folder(model: Model) -> Path:
    if not is_made(model):
        raise BadInput(f"{model.name} has not been generated here; `k3repro prepare` does that")
    return folder_of(model)


def generate_models(recipe: Recipe, engine: Engine) -> None:
    for model in filter(is_generated, recipe.models):
        if not is_made(model):
            _generate(model, engine)


def _generate(model: Model, engine: Engine) -> None:
    folder = folder_of(model)
    folder.parent.mkdir(parents=True, exist_ok=True)
    waiting = "Waiting for another run that is generating a model"
    with locked(folder.parent / ".lock", waiting), scratch_folder() as scratch:
        if is_made(model):
            return
        partial = open_folder(scratch / "model")
        problem = engine.call(
            _JOB,
            f"Generating {model.name}, with random weights from seed {model.seed}",
            writes=[partial],
            folder=str(partial),
            config=model.config,
            seed=model.seed,
        )
        if problem:
            raise BadInput(f"{model.name} cannot be generated: {problem}; correct model.config")
        partial.chmod(0o755)
        shutil.rmtree(folder, ignore_errors=True)  # A damaged copy.
        partial.rename(folder)
