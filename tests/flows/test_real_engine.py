"""Faults planted in the real SGLang."""

import json
import shutil
import struct

import numpy as np
import pytest

from k3repro.environments.loader import load_recipe
from tests.engines import ONE_THREAD, provision_with_reference

pytestmark = pytest.mark.engine


def flip_one_sign(shard, tensor):
    """Negate the largest of a bfloat16 tensor's values."""
    with shard.open("rb") as file:
        (header_bytes,) = struct.unpack("<Q", file.read(8))
        start, end = json.loads(file.read(header_bytes))[tensor]["data_offsets"]
    values = np.memmap(shard, "<u2", "r+", 8 + header_bytes + start, (end - start) // 2)
    values[np.argmax(values & 0x7FFF)] ^= 0x8000
    values.flush()


def test_one_perturbed_weight_fails_the_logit_checks(run_flow, user_cache, tmp_path):
    recipe = load_recipe("cpu-smoke", [ONE_THREAD])
    _, weights, reference = provision_with_reference(recipe)
    (tmp_path / "reference.json").write_text(reference.model_dump_json())
    perturbed = shutil.copytree(weights.path, tmp_path / "perturbed")
    flip_one_sign(perturbed / "model.safetensors", "model.layers.15.mlp.down_proj.weight")

    record = run_flow(
        "cpu-smoke",
        ONE_THREAD,
        f"model.path={perturbed}",
        f"checks.logits.reference={tmp_path / 'reference.json'}",
        "workloads.sweep={concurrency: [1], repeats: 1, output_tokens: 4, warmup_tokens: 0}",
    )
    assert record.status == "quarantined"
    assert [(c.outcome, c.observed > 10 * c.limit) for c in record.checks] == [("failed", True)] * 2
    assert {gate.outcome for gate in record.gates} == {"passed"}
    assert [cell.trusted for cell in record.cells] == [False]
