"""Arms that refuse logprobs, scored by the baseline of a run that has no reference."""

import pytest

from k3repro.analysis.notes import run_notes
from k3repro.core.reasons import UNCHECKED
from k3repro.core.reference import read_reference
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from tests.doubles.corpus import write_corpus

pytestmark = pytest.mark.slow

CHECKS = "checks.logits={reference: baseline, probes: 2, long_tokens: 400, sampled_tokens: 512}"


def speculating(name, *faults):
    flags = f"speculative-algorithm: NGRAM, fault: [{', '.join(['refuses-logprobs', *faults])}]"
    return f"arms.{name}.flags={{{flags}}}"


def exclusions(record):
    return {cell.key.arm: cell.excluded_by for cell in record.cells}


def test_the_baseline_scores_them_even_after_a_resume(run_flow, toy, home):
    hold = toy.with_name("hold")
    hold.touch()
    stopped = run_flow(
        toy,
        CHECKS,
        speculating("honest"),
        speculating("greedy", "always-greedy"),
        speculating("crowded", "wrong-in-a-crowd"),
        "arms.baseline.flags.fault=crash-while-held",
        f"corpus={write_corpus(toy.parent)}",
        "workloads.sweep={prompts: text, input_tokens: 200, output_tokens: 64}",
    )
    assert (stopped.status, set(exclusions(stopped).values())) == ("failed", {UNCHECKED})

    hold.unlink()
    record = run_flow(None, resume="latest")
    assert [launch.arm for launch in record.launches[4:]] == ["baseline"]
    assert record.status == "quarantined"
    assert exclusions(record) == {
        "honest": None,
        "greedy": "check tokens-sampled failed",
        "crowded": "check tokens-greedy-load failed",
        "baseline": None,
    }
    notes = "\n".join(run_notes(record))
    assert "only SELF-CONSISTENT" in notes
    assert "The answers of honest/sweep often loop" in notes
    assert "not under load" not in notes
    assert query(
        home,
        "SELECT bool_and(positions = n), count(*) FROM checks JOIN (SELECT launch, name, count(*) n "
        "FROM check_positions GROUP BY ALL) USING (launch, name)",
    ).rows == [(True, 3 * 5 + 7)]
    published = read_reference(find_run(home, "latest").reference_path)
    assert published.noise["same-config"].keys() == {"prefill", "decode", "long"}


def test_an_arm_that_is_wrong_only_when_long_keeps_its_short_cells(run_flow, toy):
    record = run_flow(
        toy,
        "checks.logits={reference: baseline, probes: 1, long_tokens: 400, under_load: false}",
        "arms.tuned.flags.fault=wrong-when-long",
        "workloads.long={input_tokens: 500, output_tokens: 1, concurrency: [1]}",
    )
    tuned = {
        cell.key.workload: cell.excluded_by for cell in record.cells if cell.key.arm == "tuned"
    }
    assert record.status == "quarantined"
    assert tuned == {"sweep": None, "long": "check logits-long failed"}
