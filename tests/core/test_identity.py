import pytest

from k3repro.core.identity import differences, identify
from tests.doubles.records import ENGINE, MACHINE, NODE, WEIGHTS, recipe

BASE = identify(recipe(), MACHINE, ENGINE, WEIGHTS)


@pytest.mark.parametrize(
    "override",
    [
        "seed=1",
        "server.flags.dtype=bfloat16",
        "arms.baseline.env.OMP_NUM_THREADS=1",
        "workloads.sweep.output_tokens=5",
        "workloads.sweep.sampling.temperature=1",
    ],
)
def test_what_decides_a_result_changes_both_hashes(override):
    changed = identify(recipe(override), MACHINE, ENGINE, WEIGHTS)
    assert changed.fingerprint != BASE.fingerprint
    assert changed.series != BASE.series


def test_weights_and_processor_count():
    other_weights = WEIGHTS.model_copy(update={"sha256": "f" * 64})
    other_cpu = MACHINE.model_copy(update={"nodes": (NODE.model_copy(update={"cpu_cores": 64}),)})
    assert identify(recipe(), MACHINE, ENGINE, other_weights).series != BASE.series
    assert identify(recipe(), other_cpu, ENGINE, WEIGHTS).series != BASE.series


def test_two_teams_share_a_fingerprint():
    theirs = recipe("team=Them", "name=ours", "server.port=30123", "server.stall_timeout_s=9")
    elsewhere = WEIGHTS.model_copy(update={"path": "/data/toy", "revision": "a" * 40})
    assert identify(theirs, MACHINE, ENGINE, elsewhere).fingerprint == BASE.fingerprint


def test_a_new_engine_stays_in_the_series():
    engine = ENGINE.model_copy(update={"installed": ENGINE.installed | {"sglang": "1.0.1"}})
    newer = identify(recipe(), MACHINE, engine, WEIGHTS)
    assert newer.series == BASE.series
    assert newer.fingerprint != BASE.fingerprint
    assert list(differences(BASE.parts, newer.parts)) == ["engine.sglang: 0.5.23 -> 1.0.1"]


def test_an_image_counts_by_its_digest_and_a_draft_by_its_content():
    def with_image(image):
        return identify(recipe(), MACHINE, ENGINE.model_copy(update={"image": image}), WEIGHTS)

    assert with_image("a@sha256:1").fingerprint == with_image("mirror/a@sha256:1").fingerprint
    assert with_image("a@sha256:1").fingerprint != with_image("a@sha256:2").fingerprint
    assert identify(recipe(), MACHINE, ENGINE, WEIGHTS, draft=WEIGHTS).series != BASE.series
