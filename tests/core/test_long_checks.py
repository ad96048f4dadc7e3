"""What a failed long-context check costs, at the sizes of Wafer's recipe."""

from functools import cache

import pytest

from k3repro.core.check_records import CheckRecord
from k3repro.core.reasons import UNCHECKED, CheckSkip
from k3repro.core.records import RunRecord
from k3repro.core.trust import failures, why_never_trusted, with_trust
from k3repro.core.workloads import CellKey
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.share.audit_checks import check_problems
from tests.doubles import records

LAUNCHES = {"tuned": 1, "baseline": 2}
WORKLOADS = ("sweep", "in8k", "in60k", "prefill")
LENGTHS = {"long": 40_256, "retrieval": 172_000}
RETRIEVAL, LOGITS, TOKENS = (
    f"check {n} failed" for n in ("retrieval", "logits-long", "tokens-long")
)
TRUSTED = [None] * 4


@cache
def recipe():
    shape = "output_tokens: 400, concurrency: 1"
    more = (f"workloads.in{n}k={{input_tokens: {n}000, {shape}}}" for n in (8, 60))
    return load_recipe("wafer-mi355x", list(more))


def key(arm, workload):
    return CellKey(arm=arm, workload=workload, concurrency=1, repeat=1)


def check(arm, name, outcome="passed", **fields):
    # The tuned arm's tokens are scored by the baseline, and the baseline supplies the reference.
    scored = {"relation": "changed-kernels"} if arm == "tuned" else {"reference_id": "1"}
    usual = {"context_tokens": LENGTHS.get(name.rpartition("-")[2], 340), **scored}
    usual |= {"reason": "it is wrong"} if outcome == "failed" else {}
    return CheckRecord(arm=arm, launch=LAUNCHES[arm], name=name, outcome=outcome, **usual | fields)


def run_with(*changed):
    passed = [check("tuned", name) for name in ("tokens-greedy", "tokens-long", "retrieval")]
    passed += [check("baseline", name) for name in ("logits-decode", "logits-long", "retrieval")]
    checks = {(one.arm, one.name): one for one in (*passed, *changed)}
    cells = tuple(
        records.cell(launch=launch).model_copy(update={"key": key(arm, workload)})
        for arm, launch in LAUNCHES.items()
        for workload in WORKLOADS
    )
    return records.run(recipe=recipe(), cells=cells, checks=tuple(checks.values()))


def exclusions(run):
    return [[cell.excluded_by for cell in run.cells if cell.key.arm == arm] for arm in LAUNCHES]


@pytest.mark.parametrize(
    ("changed", "tuned", "baseline"),
    [
        ([], TRUSTED, TRUSTED),
        ([check("tuned", "retrieval", "failed")], [None, None, RETRIEVAL, RETRIEVAL], TRUSTED),
        ([check("tuned", "tokens-long", "failed")], [None, *[TOKENS] * 3], TRUSTED),
        (
            [check("tuned", "retrieval", "failed"), check("tuned", "tokens-long", "skipped")],
            [None, *[RETRIEVAL] * 3],
            TRUSTED,
        ),
        (
            [check("tuned", "retrieval", "failed", context_tokens=8000)],
            [None, *[RETRIEVAL] * 3],
            TRUSTED,
        ),
        (
            [check("tuned", "logits-long", "failed", context_tokens=40_257)],
            [None, *[LOGITS] * 3],
            TRUSTED,
        ),
        ([check("tuned", "retrieval", "failed", context_tokens=2000)], [RETRIEVAL] * 4, TRUSTED),
        (
            [check("tuned", "tokens-long", "skipped", skip=CheckSkip.UNSCORABLE)],
            [None, *[UNCHECKED] * 3],
            TRUSTED,
        ),
        (
            [check("baseline", "logits-long", "failed")],
            [None, *[UNCHECKED] * 3],
            [None, *[LOGITS] * 3],
        ),
        ([check("baseline", "retrieval", "failed")], TRUSTED, [None, None, RETRIEVAL, RETRIEVAL]),
        (
            [check("baseline", "retrieval", "failed"), check("tuned", "retrieval", "skipped")],
            [None, None, UNCHECKED, UNCHECKED],
            [None, None, RETRIEVAL, RETRIEVAL],
        ),
        ([check("tuned", "accuracy", "failed")], ["check accuracy failed"] * 4, TRUSTED),
    ],
    ids=[
        "all well",
        "the long probe covers its own length",
        "the short probes cover ordinary requests",
        "a skipped check covers nothing",
        "nor does one that missed the fault",
        "nor a pass on the same probe",
        "a failure near the cells' length spares none",
        "long output that was never judged",
        "a scorer that is wrong when long",
        "an arm that passed what its scorer failed",
        "an arm that did not",
        "any other check excludes its arm",
    ],
)
def test_what_a_long_check_excludes(changed, tuned, baseline):
    assert exclusions(run_with(*changed)) == [tuned, baseline]


def test_a_failed_long_check_is_still_a_failure_of_the_run():
    assert failures(run_with(check("tuned", "retrieval", "failed"))) == [
        "check retrieval failed on arm tuned at 172,000 tokens: it is wrong"
    ]


def test_an_earlier_format_keeps_the_trust_that_it_was_stored_with():
    run = run_with(check("baseline", "logits-long", "failed"))
    stored = run.model_dump(exclude={"checks": {"__all__": {"context_tokens"}}})
    old = with_trust(RunRecord.model_validate(stored | {"format_version": 2}))
    assert exclusions(old) == [[UNCHECKED] * 4, [LOGITS] * 4]
    assert old.wrong_arms == {"baseline"}


@pytest.mark.parametrize(
    ("name", "tokens", "version", "problem"),
    [
        ("retrieval", 172_000, 3, None),
        ("tokens-long", 40_256, 3, None),
        ("retrieval", 172_001, 3, "more than the recipe asks for"),
        ("tokens-long", 400_000, 3, "more than the recipe asks for"),
        ("retrieval", 172_000, 2, "no check of format 2 has"),
    ],
)
def test_a_bundle_cannot_spare_cells_by_a_made_up_length(name, tokens, version, problem):
    doubt = check("tuned", name, "skipped", context_tokens=tokens)
    run = run_with(doubt).model_copy(update={"format_version": version})
    assert [problem in found for found in check_problems(None, run, doubt)] == [True] * bool(
        problem
    )


@pytest.mark.parametrize(
    ("changed", "measured"),
    [
        ([], WORKLOADS),
        ([check("tuned", "tokens-long", "failed")], ("sweep",)),
        (
            [
                check("tuned", "tokens-long", "failed"),
                check("tuned", "tokens-greedy", "skipped", skip=CheckSkip.UNSCORED),
            ],
            ("sweep",),
        ),
        ([check("tuned", name, "failed") for name in ("tokens-long", "tokens-greedy")], WORKLOADS),
    ],
    ids=["all well", "long failed", "short not yet scored", "wrong at every length"],
)
def test_which_cells_are_worth_measuring(changed, measured):
    run = run_with(*changed)
    worth = (name for name in WORKLOADS if not why_never_trusted(run, key("tuned", name), 1))
    assert tuple(worth) == measured


@pytest.mark.parametrize(("name", "resumed"), [("tokens-long", True), ("tokens-greedy", False)])
def test_an_arm_that_failed_only_when_long_is_launched_again_for_its_other_cells(name, resumed):
    assert ("tuned" in run_with(check("tuned", name, "failed")).pending_arms) == resumed
