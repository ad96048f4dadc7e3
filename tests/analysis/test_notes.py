import pytest

from k3repro.analysis.notes import run_notes
from k3repro.core.records import FixRecord
from k3repro.environments.loading.loader import load_recipe
from tests.doubles import records
from tests.doubles.records import MACHINE, NODE, cell, request

UNPROVEN = FixRecord(
    arm="tuned", launch=1, name="mla-head-pad", state="upstream", hash="0", calls=None, evidence=""
)


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"cells": (cell([request(verify_steps=1)]),)}, "and its accept length"),
        ({"machine": MACHINE.model_copy(update={"nodes": (NODE, NODE)})}, "over TCP"),
        ({"fixes": (UNPROVEN,)}, "shows no fast kernel"),
        ({"recipe": load_recipe("cpu-k3-mini")}, "weights are random"),
        (
            {"recipe": records.recipe("checks.accuracy={}")},
            "logits-decode, accuracy. Its cells keep their trust",
        ),
        (
            {
                "checks": (
                    records.check(),
                    records.check("skipped").model_copy(update={"name": "logits-long"}),
                )
            },
            "No long probe passed",
        ),
        ({"status": "interrupted"}, "--resume"),
    ],
)
def test_a_note_comes_only_with_its_cause(changes, note):
    assert note in " ".join(run_notes(records.run(**changes)))
    assert note not in " ".join(run_notes(records.run()))
