import errno
import os
import subprocess

import pytest

from k3repro.core.errors import BadInput, StorageError
from k3repro.core.files import try_lock
from k3repro.tasks.run import journal as run_module
from k3repro.tasks.run.opening import open_run
from k3repro.tasks.run.order import read_order
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse import database
from k3repro.warehouse.cell_file import write_cell
from k3repro.warehouse.query import query
from tests.doubles import records
from tests.doubles.records import ENGINE, MACHINE, cell, check, recipe, request

REQUESTS = [request(0), request(1)]


def statuses(home):
    sql = "SELECT status, count(*) FILTER (trusted) FROM runs LEFT JOIN cells USING (run_id)"
    return query(home, f"{sql} GROUP BY run_id, status ORDER BY run_id").rows


def test_a_killed_run_is_closed_with_the_cell_that_it_had_not_listed(home, progress):
    folder = records.stored(home, sealed=False, status="running", cells=(cell(),), gates=())
    write_cell(folder.cell_path(cell(repeat=2).key), folder.run_id, cell(repeat=2), REQUESTS)
    (folder.path / ".run.json.1234.partial").write_text("{")
    with folder.lock_path.open("a") as held:
        assert try_lock(held.fileno())
        refresh_warehouse(home)
        assert statuses(home) == [("running", 0)]
    refresh_warehouse(home)
    assert statuses(home) == [("interrupted", 2)]
    assert folder.is_sealed
    assert not list(folder.path.glob(".*.partial"))


def test_a_run_killed_just_before_its_manifest_keeps_its_status(home):
    folder = records.stored(home, sealed=False)
    refresh_warehouse(home)
    assert folder.is_sealed
    assert statuses(home) == [("valid", 2)]


def test_a_killed_run_with_a_damaged_cell_costs_no_other(home, progress):
    records.stored(home, "a")
    path = records.stored(home, "b", sealed=False, status="running").cell_paths()[0]
    path.write_bytes(b"PAR1" + bytes(300) + path.read_bytes()[304:])
    refresh_warehouse(home)
    assert statuses(home) == [("valid", 2)]
    assert any("runs/b" in line and "not a whole cell file" in line for line in progress)


def test_a_finished_run_cannot_be_resumed(home):
    with pytest.raises(BadInput, match="never changes again"):
        read_order(None, [], records.stored(home).run_id)


def test_a_changed_recipe_is_refused_before_anything_starts(home):
    run_id = records.stored(home, status="interrupted").run_id
    assert (
        read_order(None, ["server.stall_timeout_s=999"], run_id).recipe.server.stall_timeout_s
        == 999
    )
    with pytest.raises(BadInput, match=r"workloads\.sweep\.output_tokens: 4 -> 5"):
        read_order(None, ["workloads.sweep.output_tokens=5"], run_id)


def measure_while(fill_disk):
    with pytest.raises(StorageError, match="No space left") as caught:  # noqa: SIM117
        with open_run(recipe(), MACHINE) as run:
            run.set_engine(ENGINE)
            run.add_check(check().model_copy(update={"name": "logits-decode"}))
            fill_disk(run)
            run.add_cell(cell(), REQUESTS)
    assert str(run.folder.path) in str(caught.value)


def test_the_cell_that_meets_a_full_disk_is_kept(home, monkeypatch):
    def fill_disk(run):
        def write_if_room(*arguments):
            if run.folder.reserve_path.exists():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            write_cell(*arguments)

        monkeypatch.setattr(run_module, "write_cell", write_if_room)

    measure_while(fill_disk)
    assert statuses(home) == [("failed", 1)]


@pytest.fixture
def small_disk(home):
    home.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", home]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield home
    subprocess.run(["umount", "--lazy", home], check=True)


def fill(home):
    with pytest.raises(OSError, match="No space"), (home / "ballast").open("ab", 0) as file:
        while True:
            file.write(bytes(2**16))


def test_a_really_full_disk_loses_nothing(small_disk):
    records.stored(small_disk, "1")
    measure_while(lambda run: fill(small_disk))
    assert statuses(small_disk) == [("valid", 2), ("failed", 1)]

    records.stored(small_disk, "3")
    fill(small_disk)
    for from_scratch in (False, True):
        with pytest.raises(StorageError, match=r"warehouse\.duckdb.*No space left"):
            database.update(small_disk, from_scratch=from_scratch)
    assert len(statuses(small_disk)) == 2
    (small_disk / "ballast").unlink()
    database.update(small_disk)
    assert len(statuses(small_disk)) == 3


def test_a_run_that_lost_its_manifest_is_not_resealed_with_other_figures(home, progress):
    folder = records.stored(home, sealed=False)
    text = folder.record_path.read_text()
    folder.record_path.write_text(text.replace('"output_tok_s": 4.0', '"output_tok_s": 400'))
    assert "disagree" in refresh_warehouse(home).damaged[folder.run_id]
    assert not folder.is_sealed


def test_an_arm_that_failed_a_check_is_not_worth_a_resume(home):
    wrong = {"status": "interrupted", "cells": (cell(),), "checks": (check("failed"),)}
    with pytest.raises(BadInput, match="could never be trusted"):
        read_order(None, [], records.stored(home, **wrong).run_id)
