"""Having the pinned engine parse and resolve each arm's flags, before the weights are fetched."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from k3repro.core.files import json_sha256, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.records import EngineRecord, MachineRecord
from k3repro.core.specs import Recipe
from k3repro.engines.base import DEFAULT_PORT, Rank, example_placement
from k3repro.engines.registry import engine_kind
from k3repro.runtimes.engine import Engine
from k3repro.tasks.doctor.findings import Finding
from k3repro.weights import model_files
from k3repro.weights.model_view import folders_to_read


def flag_findings(
    recipe: Recipe, engine: Engine, built: EngineRecord, machine: MachineRecord
) -> Iterator[Finding]:
    """Needs the engine, and the models' small files."""
    folders = [model_files.fetch_metadata(m, tokenizer=m is recipe.model) for m in recipe.models]
    kind = engine_kind(recipe.environment)
    placement = example_placement(recipe, folders)
    reads = [mount for folder in folders for mount in folders_to_read(folder)]
    for arm in recipe.arm_order:
        rank = Rank(0, port=DEFAULT_PORT, interface="lo", address="127.0.0.1")
        request: dict[str, Any] = {
            "arguments": kind.arguments(recipe, arm, placement, rank),
            "resolve": True,
            "on_cpu": recipe.environment.vendor == "cpu",
        }
        env = kind.env(recipe, arm, placement, rank)
        # Importing an engine takes many seconds, so what it has accepted here is remembered.
        accepted = _memo(request, env, built, machine, folders)
        problems = []
        if not accepted.exists():
            title = f"Having {kind.title} resolve the flags of arm {arm}"
            answer = engine.call(
                kind.flags_job, title, env=env, reads=reads, uses_gpus=True, **request
            )
            problems = answer["problems"]
            if machine.gpu_count and answer["gpus"] not in (None, machine.gpu_count):
                problems.append(
                    f"{kind.title} would use {answer['gpus']} of the {machine.gpu_count} "
                    "visible GPUs"
                )
        if not problems:
            write_atomically(accepted, b"")
        yield Finding(
            topic=f"flags of arm {arm}",
            outcome="problem" if problems else "ok",
            detail="; ".join(problems) or f"{kind.named(built)} accepts them",
            bad_input=True,
        )


def _memo(
    request: dict[str, object],
    env: dict[str, str],
    built: EngineRecord,
    machine: MachineRecord,
    folders: list[Path],
) -> Path:
    gpus = [(gpu.name, gpu.driver) for node in machine.nodes for gpu in node.gpus]
    configs = [(folder / "config.json").read_text(errors="replace") for folder in folders]
    key = json_sha256([request, env, built.model_dump(mode="json"), gpus, configs])
    return cache_dir() / "accepted-flags" / key
