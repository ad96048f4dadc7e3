import pytest

from k3repro.core.records import GateRecord
from k3repro.core.trust import failures
from tests.doubles import records
from tests.doubles.records import cell, check

CELLS = (cell(arm="tuned"), cell(arm="tuned", repeat=2), cell(arm="baseline", launch=2))
PASSED = tuple(GateRecord(name="error-rate", cell=one.key, outcome="passed") for one in CELLS)
CHECKS = (check(arm="tuned"), check(launch=2))


@pytest.mark.parametrize(
    ("changes", "trusted"),
    [
        ({}, [True, True, True]),
        ({"status": "interrupted"}, [True, True, True]),
        (
            {"gates": (*PASSED, GateRecord(name="g", cell=CELLS[1].key, outcome="failed"))},
            [True, False, True],
        ),
        ({"gates": (*PASSED, GateRecord(name="g", outcome="failed"))}, [False, False, False]),
        ({"gates": PASSED[1:]}, [False, True, True]),
        ({"checks": (*CHECKS, check("failed", "tuned", launch=3))}, [False, False, True]),
        ({"checks": (check("skipped", "tuned"), CHECKS[1])}, [False, False, True]),
        ({"checks": (CHECKS[0], check(launch=3))}, [True, True, False]),
    ],
    ids=[
        "all well",
        "interrupted",
        "cell gate",
        "run gate",
        "ungated",
        "failed check",
        "skipped check",
        "another launch's check",
    ],
)
def test_what_a_failure_excludes(changes, trusted):
    run = records.run(cells=CELLS, **{"checks": CHECKS, "gates": PASSED} | changes)
    assert [one.trusted for one in run.cells] == trusted


def test_a_failed_check_names_its_value_and_limit():
    assert failures(records.run(checks=(check("failed"),))) == [
        "check logits-prefill failed on arm baseline: max_logprob_error is 0.5, limit 0.001"
    ]
