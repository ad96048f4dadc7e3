"""The fault script, and that each of its checks can fail."""

import subprocess
import sys

import psutil
import pytest

from benchmarks.kills_checks import Ledger, half_runs, survivors, wrongly_trusted
from k3repro.core.paths import cache_dir
from k3repro.tasks.store.refresh import refresh_warehouse
from tests.doubles import records
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_three_kills_do_no_harm_and_a_planted_loss_is_named():
    argv = [sys.executable, "-m", "benchmarks.kills", "--kills=3", "--plant-loss"]
    argv.append("--last-checks=1")
    done = subprocess.run([*argv, "--cache", cache_dir()], cwd=ROOT, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert [line.split()[:3] for line in lines[:3]] == [
        ["ok", "1", "running"],
        ["ok", "2", "importing"],
        ["ok", "3", "rebuilding"],
    ], done.stdout + done.stderr
    assert lines[4].endswith("sweep-c1-r1.parquet is lost or changed")
    assert (done.returncode, lines[5].rpartition("; ")[2]) == (1, "violations: 1")
    assert lines[8] == "2 kills of wrong servers; violations: 0", done.stdout


def test_each_check_notices_its_fault(home):
    refresh_warehouse(home)
    folder, ledger = records.stored(home), Ledger(home)
    status, trust = wrongly_trusted(home, "quarantined")
    assert "is valid" in status and "2 cells" in trust
    ledger.note_files()
    assert ["lacks" in fault for fault in ledger.warehouse_faults(up_to_date=True)] == [True] * 2
    (home / "warehouse.duckdb").write_bytes(b"half a file")
    assert "does not open" in next(ledger.warehouse_faults(up_to_date=False))

    cell = "Measuring baseline/sweep c=9 repeat 1"
    ledger.note_announced([f"Run {folder.run_id}", cell, "  1.0 output tok/s, not yet gated"])
    assert ["sweep-c9-r1" in loss for loss in ledger.losses()] == [True]
    folder.cell_paths()[0].unlink()
    assert "does not match" in next(half_runs(home))

    with psutil.Popen(["sleep", "60"]) as engine:
        assert len(list(survivors([engine]))) == 1


def test_a_run_that_a_killed_import_had_set_aside_comes_back(home):
    folder, aside = records.stored(home), home / "runs" / ".importing" / "replaced"
    aside.mkdir(parents=True)
    folder.path.rename(aside / folder.run_id)
    assert list(refresh_warehouse(home).runs) == [folder.run_id]
