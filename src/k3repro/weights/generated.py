"""Models with seeded random weights, which the engine makes once and the cache keeps."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.core.files import file_sha256, json_sha256, locked
from k3repro.core.paths import cache_dir
from k3repro.core.specs import Model, Recipe
from k3repro.environments.loading.catalog import ROOT
from k3repro.machines.folders import open_folder, scratch_folder
from k3repro.machines.use_notes import keys_of, note_use
from k3repro.runtimes.engine import Engine
from k3repro.weights import shards

_MODEL_FILES = ("config.json", "model.safetensors")
_SNAPSHOT = Path("snapshots", "generated")
_WRITER = ("k3_mini/generate.py", "k3_mini/layout.py")


@dataclass(frozen=True)
class _Generator:
    job: str
    sources: tuple[str, ...]
    """Patterns of the engine's files that decide what it writes."""
    tokenizer_files: tuple[str, ...] = ()
    as_snapshot: bool = False
    """Whether it is kept as a download is: as links into the blobs of a Hugging Face cache."""


_GENERATORS = {
    "k3-mini": _Generator(
        "k3_mini.generate",
        (*_WRITER, "k3_mini/tokenizer.py"),
        ("tokenizer.json", "tokenizer_config.json"),
    ),
    "rehearsal": _Generator(
        "rehearsal.target",
        (*_WRITER, "rehearsal/*.py"),
        ("tiktoken.model", "tokenizer_config.json", "tokenization_tiny.py", "encoding_tiny.py"),
        as_snapshot=True,
    ),
    "rehearsal-draft": _Generator(
        "rehearsal.draft", (*_WRITER, "rehearsal/*.py"), as_snapshot=True
    ),
}


def is_generated(model: Model) -> bool:
    return model.generator is not None and model.path is None


def folder_of(model: Model) -> Path:
    """Where its files are, or will be."""
    root = _root_of(model)
    return root / _SNAPSHOT if _generator(model).as_snapshot else root


def _root_of(model: Model) -> Path:
    """The name covers all that decides its bytes."""
    generator, engine = _generator(model), ROOT / "engine"
    paths = [path for pattern in generator.sources for path in sorted(engine.glob(pattern))]
    key = json_sha256([model.config, model.seed, [*map(file_sha256, paths)]])
    prefix = "models--generated--" if generator.as_snapshot else ""
    return cache_dir() / "generated" / f"{prefix}{model.generator}-{key[:16]}"


def _generator(model: Model) -> _Generator:
    return _GENERATORS[str(model.generator)]


def is_made(model: Model) -> bool:
    folder, names = folder_of(model), (*_MODEL_FILES, *_generator(model).tokenizer_files)
    return all((folder / name).is_file() for name in names) and not shards.find_faults(folder)


def made_folder(model: Model) -> Path:
    if not is_made(model):
        raise BadInput(f"{model.name} has not been generated here; `k3repro prepare` does that")
    return folder_of(model)


def generate_models(recipe: Recipe, engine: Engine) -> None:
    for model in filter(is_generated, recipe.models):
        note_use(keys_of([_root_of(model)]))
        if not is_made(model):
            _generate(model, engine)


def _generate(model: Model, engine: Engine) -> None:
    folder, generator = _root_of(model), _generator(model)
    folder.parent.mkdir(parents=True, exist_ok=True)
    waiting = "Waiting for another run that is generating a model"
    with locked(folder.parent / ".lock", waiting), scratch_folder() as scratch:
        if is_made(model):
            return
        partial = open_folder(scratch / "model")
        problem = engine.call(
            generator.job,
            f"Generating {model.name}, with random weights from seed {model.seed}",
            writes=[partial],
            folder=str(partial),
            config=model.config,
            seed=model.seed,
        )
        if problem:
            raise BadInput(f"{model.name} cannot be generated: {problem}; correct model.config")
        if generator.as_snapshot:
            _turn_into_snapshot(partial)
        partial.chmod(0o755)
        shutil.rmtree(folder, ignore_errors=True)  # A damaged copy.
        partial.rename(folder)


def _turn_into_snapshot(root: Path) -> None:
    files = list(root.iterdir())
    for folder in (root / "blobs", root / _SNAPSHOT):
        folder.mkdir(parents=True)
    for path in files:
        blob = path.rename(root / "blobs" / file_sha256(path))
        (root / _SNAPSHOT / path.name).symlink_to(Path("..", "..", "blobs", blob.name))
