"""Getting the reference for a run: from a file, from the cache, or computed by the engine."""

from pathlib import Path
from typing import Any

from k3repro.core.errors import BadInput
from k3repro.core.files import json_sha256, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.records import EngineRecord, WeightsRecord
from k3repro.core.reference import Reference, read_reference
from k3repro.core.specs import LogitCheck, Model
from k3repro.tasks.check.probes import probe_texts
from k3repro.tasks.provision.engine import Engine
from k3repro.tasks.provision.weights import folders_to_mount


def reference_for(path: Path, model: Model) -> Reference:
    reference = read_reference(path)
    if reference.model != model.name:
        raise BadInput(f"{path} is a reference for {reference.model}, not for {model.name}")
    return reference


def reference_from_file(path: Path, model: Model, weights: WeightsRecord) -> Reference:
    """Its weights may differ from the run's: finding out whether that matters is the check."""
    reference = reference_for(path, model)
    if reference.tokenizer_sha256 != weights.tokenizer_sha256:
        raise BadInput(f"{path} was made with another tokenizer than the one in {weights.path}")
    return reference


def computed_reference(
    check: LogitCheck, model: Model, weights: WeightsRecord, engine: Engine, built: EngineRecord
) -> Reference:
    request: dict[str, Any] = {
        "texts": probe_texts(check.probes),
        "decode_tokens": check.decode_tokens,
        "top_k": check.top_k,
        "computed_by": check.reference,
    }
    provenance = {
        "model": model.name,
        "revision": weights.revision,
        "weights_sha256": weights.sha256,
        "tokenizer_sha256": weights.tokenizer_sha256,
    }
    key = json_sha256([request, provenance, built.installed, built.plugin_sha256])
    path = cache_dir() / "references" / f"{key[:32]}.json"
    try:
        return read_reference(path)
    except BadInput:  # Not made yet, or damaged since.
        title = f"Computing reference logprobs with {check.reference}, in float32"
        answer = engine.call(
            "reference",
            title,
            reads=folders_to_mount(Path(weights.path)),
            model_path=weights.path,
            **request,
        )
    try:
        reference = Reference.model_validate(provenance | answer)
    except ValueError:
        raise BadInput(f"the weights in {weights.path} give NaN or infinite logprobs") from None
    write_atomically(path, reference.model_dump_json().encode())
    return reference
