import os
from datetime import UTC, datetime, timedelta

from k3repro.core.files import try_lock
from k3repro.environments.matrices import load_matrix
from k3repro.tasks.nightly.measuring import Measured, measure
from k3repro.tasks.nightly.planning import plan_night
from k3repro.tasks.process.machine_lock import open_shared_lock


def job(**changes):
    night = plan_night(load_matrix())
    return night.job(night.planned[0]).model_copy(update=changes)


def test_an_entry_does_not_start_beside_another():
    with os.fdopen(open_shared_lock("k3repro-nightly-entry.lock")) as lock:
        assert try_lock(lock.fileno())
        measured = measure(job(start_by=datetime.now(UTC) + timedelta(seconds=0.2)), None)
    assert measured == Measured(None, "its machine was not free within the matrix's queue_wait")


def test_a_worker_that_lacks_the_recipe_says_where_it_must_be():
    measured = measure(job(recipe="mine.yaml", folder="/not/mounted"), None)
    assert measured.folder is None
    assert "your own files at the same paths, from /not/mounted" in measured.error
