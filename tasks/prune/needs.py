"""What the home's own runs have used, and what those that can go on still need."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from k3repro.core.errors import K3ReproError
from k3repro.core.progress import log
from k3repro.core.records import RunRecord
from k3repro.machines.use_notes import keys_of
from k3repro.runtimes.venv import engines_dir
from k3repro.tasks.provision.engine import engine_keys
from k3repro.warehouse.folder import run_folders
from k3repro.weights.model_files import model_keys


@dataclass
class Needs:
    """Both are by the key of a note of use."""

    used_s: dict[str, float] = field(default_factory=dict)
    needed_by: dict[str, str] = field(default_factory=dict)
    """The id of a run that is running, or can be resumed."""


def needs_of(home: Path) -> Needs:
    needs = Needs()
    for folder in run_folders(home):
        try:
            # Not verified: a run whose cell file is damaged may be mended, and then go on.
            run = RunRecord.model_validate_json(folder.record_path.read_bytes())
            if run.shared or run.origin == "imported":
                continue
            keys, used_s = set(_keys(run)), (run.finished_at or run.started_at).timestamp()
            can_go_on = run.status == "running" or run.resumable
        except Exception:  # No stored run may stop a command.
            log.warning("Run %s cannot be read, so what it needs is not known.", folder.run_id)
            continue
        for key in keys:
            needs.used_s[key] = max(used_s, needs.used_s.get(key, used_s))
            if can_go_on:
                needs.needed_by[key] = folder.run_id
    return needs


def _keys(run: RunRecord) -> Iterator[str]:
    """Both what it did use and what its recipe names today, which differ after an upgrade."""
    recipe = run.recipe
    paths = [weights.path for weights in (run.weights, run.draft_weights) if weights]
    paths += {word for launch in run.launches for word in launch.command if word.startswith("/")}
    yield from keys_of(map(Path, paths))
    for model in recipe.models:
        with suppress(K3ReproError, OSError):
            yield from model_keys(model)
    try:
        yield from engine_keys(recipe.environment)
    except (K3ReproError, OSError):  # Its lock file has moved, so any build could be the one.
        yield from keys_of(engines_dir().glob(f"{recipe.environment.name}-{'[0-9a-f]' * 12}"))
