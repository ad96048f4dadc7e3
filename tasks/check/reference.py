"""Getting the reference for a run: from a file, from the cache, or computed by the engine."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from k3repro.core.check_specs import LogitCheck, is_url
from k3repro.core.errors import BadInput, K3ReproError
from k3repro.core.files import json_sha256
from k3repro.core.paths import cache_dir
from k3repro.core.records import EngineRecord, WeightsRecord
from k3repro.core.reference import (
    LARGEST_REFERENCE_BYTES,
    Reference,
    read_reference,
    write_reference,
)
from k3repro.core.specs import Model, is_commit
from k3repro.inputs.saved_text import read_bytes
from k3repro.machines.kernel import cpu_model
from k3repro.runtimes.engine import Engine
from k3repro.tasks.check.probes import probe_prompts, probe_texts
from k3repro.tasks.traffic.corpus import fetch_pinned, require_pinned
from k3repro.tasks.traffic.tokenizer import EngineTokenizer
from k3repro.warehouse.folder import RunFolder
from k3repro.weights.model_files import fetch_description
from k3repro.weights.model_view import folders_to_read, view_of

_KEY = "checks.logits.reference"


def fetch_reference(check: LogitCheck) -> Path:
    """The file that the recipe names, or the cache's copy of it."""
    source, sha256 = check.reference, check.reference_sha256
    if is_url(source):
        cached = cache_dir() / "references" / f"{sha256}.json"
        return fetch_pinned(source, sha256, cached, _KEY, LARGEST_REFERENCE_BYTES)
    if sha256:
        require_pinned(read_bytes(Path(source), LARGEST_REFERENCE_BYTES), sha256, source, _KEY)
    return Path(source)


def kept_reference(folder: RunFolder) -> Reference | None:
    """A run's own copy, if it has a whole one."""
    with contextlib.suppress(BadInput):
        return read_reference(folder.reference_path)
    return None


def reference_before_weights(check: LogitCheck, model: Model) -> Reference:
    """Refuse all that the model's small files can show to be wrong."""
    path, described = fetch_reference(check), None
    reference = reference_for(path, model)
    # A model that is still to be generated has no files, and other trouble has its own report.
    with contextlib.suppress(K3ReproError):
        described = fetch_description(model)
    if described:
        _require_tokenizer(path, reference, described)
    return reference


def other_revision(reference: Reference, model: Model) -> str | None:
    if reference.revision in (None, model.revision) or not is_commit(model.revision):
        return None
    return (
        f"it was made from revision {reference.revision}, and the recipe pins {model.revision}; "
        "if their weights differ, the checks will fail"
    )


def reference_for(path: Path, model: Model) -> Reference:
    reference = read_reference(path)
    if reference.model != model.name:
        raise BadInput(f"{path} is a reference for {reference.model}, not for {model.name}")
    return reference


def reference_from_file(path: Path, model: Model, weights: WeightsRecord) -> Reference:
    """Its weights may differ from the run's: finding out whether that matters is the check."""
    reference = reference_for(path, model)
    _require_tokenizer(path, reference, weights)
    return reference


def _require_tokenizer(path: Path, reference: Reference, weights: WeightsRecord) -> None:
    if reference.tokenizer_sha256 != weights.tokenizer_sha256:
        raise BadInput(
            f"{path} was made with another tokenizer than the one in {weights.path}; "
            "`k3repro reference capture` makes one that fits"
        )


def computed_reference(
    check: LogitCheck,
    model: Model,
    weights: WeightsRecord,
    engine: Engine,
    built: EngineRecord,
    trust_remote_code: bool = False,
) -> Reference:
    folder = Path(weights.path)
    request: dict[str, Any] = {
        "texts": probe_texts(check.probes),
        "decode_tokens": check.decode_tokens,
        "top_k": check.top_k,
        "computed_by": check.reference,
    }
    if check.long_tokens:
        tokenizer = EngineTokenizer(engine, folder, trust_remote_code)
        long = probe_prompts(check, tokenizer)[-1]
        request["encoded"] = [(long.name, long.token_ids, long.first)]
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
            reads=folders_to_read(folder),
            model_path=str(view_of(folder)),
            trust_remote_code=trust_remote_code,
            **request,
        )
    setup = {"accelerator": f"CPU {cpu_model()}", "engine": answer["engine"], "dtype": "float32"}
    made = {"method": f"{answer['engine']}, float32", "made_at": datetime.now(UTC), "setup": setup}
    try:
        reference = Reference.model_validate(provenance | made | {"probes": answer["probes"]})
    except ValueError:
        raise BadInput(f"the weights in {weights.path} give NaN or infinite logprobs") from None
    write_reference(path, reference)
    return read_reference(path)
