"""Wafer's procedure on a real SGLang that speculates, honestly and with a fault."""

from dataclasses import replace
from pathlib import Path

import pytest

from k3repro.analysis.notes import run_notes
from k3repro.analysis.verdicts.judging import own_verdicts
from k3repro.analysis.verdicts.publications import load_publications
from k3repro.environments.loading.loader import load_recipe
from k3repro.runtimes.engine import Engine
from tests.real_engines import ONE_THREAD

LENIENT_VERIFIER = Path(__file__).parents[1] / "doubles" / "lenient_verifier.py"
FEWER_REQUESTS = (
    "workloads.sweep={concurrency: [80], headline: [], repeats: 1}",
    "workloads.sweep-text={concurrency: [1], headline: [], repeats: 1}",
    "workloads.sampled.concurrency=1",
    # Sampling beside 80 streams would take as long as all the rest.
    "checks.logits={probes: 2, sampled_tokens: 512, under_load: false}",
    "checks.accuracy.questions=1",
)
SHORT = (
    "workloads={sweep-text: null, sampled: null, prefill: null, prefill-32k: null}",
    "workloads.sweep={concurrency: [1], headline: [], repeats: 1, output_tokens: 16}",
    "checks={accuracy: null, retrieval: null}",
    # This also holds the baseline, and so the windowed backend, to code that is not SGLang's.
    "checks.logits={reference: transformers, probes: 2, long_tokens: null}",
    "checks.logits.sampled_tokens=512",
)


def test_it_keeps_wafers_sizes():
    rehearsal, wafer = load_recipe("cpu-rehearsal"), load_recipe("wafer-mi355x")
    cut = {"concurrency", "headline", "repeats", "requests_per_stream", "min_requests", "sources"}
    cut.add("also_repeat")

    def sizes(recipe):
        return {
            "workloads": {name: w.model_dump(exclude=cut) for name, w in recipe.workloads.items()},
            "streams": [recipe.workloads[name].most_streams for name in ("sweep", "sweep-text")],
            "vocabulary": recipe.model.config["vocab_size"],
            "logits": recipe.checks.logits,
            "accuracy": recipe.checks.accuracy.model_dump(include={"shots", "answer_tokens"}),
            "retrieval": recipe.checks.retrieval.model_dump(exclude={"floor"}),
            "arms": {arm: recipe.speculates(arm) for arm in recipe.arm_order},
        }

    assert sizes(rehearsal) == sizes(wafer)


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.timeout(1800)
def test_it_ends_valid_with_both_arms_trusted(run_flow, user_cache, home):
    record = run_flow("cpu-rehearsal", ONE_THREAD, *FEWER_REQUESTS)

    assert record.status == "valid"
    cells = {(cell.key.arm, cell.key.workload): cell for cell in record.cells}
    assert len(cells) == 10 and all(cell.trusted for cell in cells.values())
    assert cells["baseline", "sweep"].server.running_max == 80
    # With DSpark, SGLang admits no request while fewer than four slots are free.
    assert 77 <= cells["tuned", "sweep"].server.running_max <= 80
    # A step gives 1 token if the whole draft is rejected, and 8 if it is all accepted.
    assert 2 < cells["tuned", "sweep"].metrics.accept_length < 7.5
    passed = {c.name for c in record.checks if (c.arm, c.outcome) == ("tuned", "passed")}
    assert passed >= {"tokens-greedy", "tokens-long", "tokens-sampled"}
    only_reported = [c.outcome for c in record.checks if c.name in ("accuracy", "retrieval")]
    assert only_reported == ["skipped"] * 4
    [fix] = record.fixes
    assert (fix.name, fix.state, fix.calls > 0) == ("top-k-renorm", "applied", True)
    assert [fallback for fallback in record.fallbacks if fallback.kind == "degraded"] == []
    assert not own_verdicts(record, load_publications(home))
    assert any("speed says nothing" in note for note in run_notes(record))


@pytest.mark.engine
@pytest.mark.ci
def test_a_short_one_ends_valid_with_both_arms_trusted(run_flow, user_cache):
    record = run_flow("cpu-rehearsal", ONE_THREAD, *SHORT)

    assert record.status == "valid", record.error
    passed = {(check.arm, check.name) for check in record.checks if check.outcome == "passed"}
    assert {("tuned", "tokens-greedy"), ("tuned", "tokens-sampled")} <= passed
    cells = {cell.key.arm: cell for cell in record.cells if cell.trusted}
    assert set(cells) == {"tuned", "baseline"}
    assert cells["tuned"].metrics.accept_length > 1


@pytest.mark.engine
@pytest.mark.long
def test_a_fault_in_dsparks_verifier_fails_it(run_flow, user_cache, monkeypatch):
    command = Engine.command

    def with_the_fault(engine, module, *arguments, **options):
        made = command(engine, module, *arguments, **options)
        if not module.endswith("launch_server"):
            return made
        python, _, _, *flags = made.argv
        return replace(made, argv=[python, str(LENIENT_VERIFIER), *flags])

    monkeypatch.setattr(Engine, "command", with_the_fault)
    record = run_flow("cpu-rehearsal", ONE_THREAD, *SHORT)

    assert record.status == "quarantined"
    failed = {(check.arm, check.name) for check in record.checks if check.outcome == "failed"}
    assert {("tuned", "tokens-greedy"), ("tuned", "tokens-sampled")} <= failed
    assert {cell.key.arm: cell.trusted for cell in record.cells} == {
        "tuned": False,
        "baseline": True,
    }
