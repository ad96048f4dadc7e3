from datetime import UTC, datetime, timedelta, timezone

import pytest

from k3repro.core.errors import BadInput
from k3repro.tasks.run.order import read_order
from k3repro.warehouse.folder import find_run
from tests.doubles import records


def stored(home, run_id, day, **changes):
    return records.stored(home, run_id, started_at=records.NOW + timedelta(days=day), **changes)


def latest(home):
    """Of all runs, and of one's own."""
    return find_run(home, "latest").run_id, find_run(home, "latest", own=True).run_id


def test_latest_goes_by_time_and_not_by_id(home):
    stored(home, "zzz", 0, shared=True)
    stored(home, "mine", 1)
    assert latest(home) == ("mine", "mine")
    stored(home, "aaa", 2, shared=True)
    assert latest(home) == ("aaa", "mine")
    assert find_run(home, "zzz", own=True).run_id == "zzz"


def test_a_resume_of_latest_means_one_s_own(home):
    stored(home, "mine", 0, status="interrupted", cells=(), gates=())
    stored(home, "zzz", 1, shared=True)
    assert read_order(None, (), "latest").resume.run_id == "mine"


def test_time_zones_are_allowed_for(home):
    earlier = (records.NOW - timedelta(hours=1)).astimezone(timezone(timedelta(hours=9)))
    records.stored(home, "tokyo", started_at=earlier)
    records.stored(home, "london")
    assert latest(home) == ("london", "london")


@pytest.mark.parametrize("hours", [2, 10**6])
def test_a_shared_run_from_the_future_is_not_latest(home, hours):
    records.stored(home, "zzz", shared=True, started_at=datetime.now(UTC) + timedelta(hours=hours))
    stored(home, "mine", 0)
    assert latest(home) == ("mine", "mine")


def test_a_home_of_others_runs_has_no_own_latest(home):
    stored(home, "zzz", 0, shared=True)
    with pytest.raises(BadInput, match="came in a bundle"):
        find_run(home, "latest", own=True)


@pytest.mark.parametrize("text", ["", "[1]", '{"started_at": 5}'])
def test_a_damaged_run_is_passed_over_by_name_but_no_older_one_is_exported_for_it(
    home, progress, text
):
    stored(home, "20260102-030405-aaaaaa", 0)
    stored(home, "zzz", 5).record_path.write_text(text)
    assert latest(home) == ("20260102-030405-aaaaaa",) * 2
    stored(home, "20260103-030405-bbbbbb", 1).record_path.write_text(text)
    assert latest(home) == ("20260102-030405-aaaaaa", "20260103-030405-bbbbbb")
    assert ["20260103-030405-bbbbbb" in line for line in progress] == [True]
