import json

import pytest

from k3repro.core.cell_records import CellRecord, SkippedCell
from k3repro.core.check_records import CheckRecord, Evidence
from k3repro.core.reasons import UNCHECKED, UNSCORED, CellSkip, CheckSkip, Exclusion
from tests.doubles import records

CELL = records.run().cells[0]


def as_first_stored(record, kind, **words):
    data = json.loads(record.model_dump_json(exclude={kind})) | words
    return type(record).model_validate_json(json.dumps(data))


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (None, None),
        ("its run has not been gated yet", Exclusion.UNGATED),
        ("gate error-rate failed", Exclusion.GATE_FAILED),
        ("check logits-decode failed", Exclusion.CHECK_FAILED),
        ("checks that the recipe asks for are outstanding", Exclusion.OUTSTANDING),
        ("its server's output was never checked", Exclusion.UNCHECKED),
        ("another tool measured it, and nothing checked it", Exclusion.IMPORTED),
        ("", Exclusion.OTHER),
    ],
)
def test_a_cell_that_was_stored_without_a_kind_gets_it_from_its_words(words, kind):
    assert as_first_stored(CELL, "exclusion", excluded_by=words).exclusion is kind


@pytest.mark.parametrize(
    ("outcome", "words", "kind"),
    [
        ("skipped", "the last arm has not scored this output", CheckSkip.UNSCORED),
        ("skipped", "in the scoring, NaN", CheckSkip.UNSCORABLE),
        ("skipped", "the load beside it did not hold (HTTP 503)", CheckSkip.LAPSED),
        ("skipped", "the server does not support return_logprob", CheckSkip.OTHER),
        ("failed", "in the scoring, NaN", None),
    ],
)
def test_so_does_a_check(outcome, words, kind):
    assert as_first_stored(records.check(), "skip", outcome=outcome, reason=words).skip is kind


def test_so_does_a_skipped_cell():
    def kind(words):
        return SkippedCell(key=CELL.key, reason=words).kind

    assert kind("the budget of 5 h leaves no time") is CellSkip.BUDGET
    assert kind("the server runs at most 16 requests") is CellSkip.NO_ROOM
    assert kind("nobody knows") is CellSkip.OTHER


def test_so_does_a_copy_with_new_words():
    waiting = records.check().model_copy(update={"outcome": "skipped", "reason": UNSCORED})
    assert waiting.skip is waiting.model_copy(update={"launch": 2}).skip is CheckSkip.UNSCORED
    assert waiting.model_copy(update={"outcome": "passed"}).skip is None
    assert CELL.model_copy(update={"excluded_by": UNCHECKED}).exclusion is Exclusion.UNCHECKED


def test_a_reworded_copy_keeps_its_kind():
    fields = {"outcome": "skipped", "skip": CheckSkip.UNSUPPORTED, "reason": "key abc is refused"}
    skipped = records.check().model_copy(update=fields)
    redacted = skipped.model_copy(update={"reason": "key [redacted] is refused"})
    assert redacted.skip is CheckSkip.UNSUPPORTED


def test_so_does_kept_evidence():
    lapsed = {"name": "x", "setup": {}, "incomplete": "the load beside it did not hold (cut)"}
    assert Evidence.model_validate(lapsed).incomplete_as is CheckSkip.LAPSED


def test_a_stored_kind_does_not_depend_on_the_words():
    cell = CELL.excluded(Exclusion.OUTSTANDING, "gate in other words")
    assert CellRecord.model_validate_json(cell.model_dump_json()).exclusion is Exclusion.OUTSTANDING
    check = records.check().skipped(CheckSkip.UNSCORED, "reworded")
    assert CheckRecord.model_validate_json(check.model_dump_json()).is_unjudged
    skipped = SkippedCell(key=CELL.key, reason="reworded", kind=CellSkip.BUDGET)
    assert SkippedCell.model_validate_json(skipped.model_dump_json()).kind is CellSkip.BUDGET
