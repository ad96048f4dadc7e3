import os
import signal
import sys
import time

import psutil
import pytest

from k3repro.core.errors import InfrastructureError
from k3repro.machines.diagnosis import diagnose
from k3repro.machines.machine_lock import holding_machine
from k3repro.machines.supervised import Command, run_to_end, supervised
from tests.doubles import fake_sglang
from tests.support import alive, background, engine_pids, wait_until

pytestmark = pytest.mark.slow

OWNER = """
import sys, time
from pathlib import Path
from k3repro.tasks.process.machine_lock import holding_machine
from k3repro.tasks.process.supervised import Command, supervised
folder = Path(sys.argv[1])
command = Command(sys.argv[2:], cleanup=["touch", str(folder / "cleaned")])
with holding_machine("recipe toy") as lock:
    with supervised(command, folder / "log", holding=[lock], grace_s=1):
        time.sleep(600)
"""


def stubborn_server(folder):
    """It ignores SIGTERM, and so does the scheduler that it double-forks."""
    return [
        sys.executable,
        fake_sglang.__file__,
        "--pid-dir",
        str(folder / "pids"),
        "--fault",
        "deaf",
    ]


def await_start(folder):
    wait_until(lambda: (folder / "log").exists() and "fired up" in (folder / "log").read_text())
    assert alive(engine_pids(folder)) == engine_pids(folder)


@pytest.fixture
def owner(tmp_path):
    argv = [sys.executable, "-c", OWNER, tmp_path, *stubborn_server(tmp_path)]
    with background(argv, tmp_path / "owner.log") as process:
        await_start(tmp_path)
        yield process


def test_a_server_that_double_forks_and_ignores_sigterm_is_gone_afterwards(tmp_path):
    with supervised(Command(stubborn_server(tmp_path), {}), tmp_path / "log", grace_s=0.2):
        await_start(tmp_path)
    assert alive(engine_pids(tmp_path)) == []


def test_a_command_that_exits_takes_its_children_along(tmp_path):
    argv = [*stubborn_server(tmp_path), "crash-at-load"]
    status = run_to_end(Command(argv, {}), tmp_path / "log")
    assert alive(engine_pids(tmp_path)) == []
    assert diagnose(tmp_path / "log").of_exit(status) == (
        "exited with status 1: ValueError: the checkpoint has no lm_head"
    )


def test_a_live_run_keeps_the_machine_and_its_server(owner, tmp_path):
    refused = pytest.raises(InfrastructureError, match=f"process {owner.pid}, recipe toy")
    with refused, holding_machine("another"):
        pass
    assert alive(engine_pids(tmp_path)) == engine_pids(tmp_path)


def test_after_sigkill_the_server_ends_by_itself(owner, tmp_path):
    owner.kill()
    wait_until(lambda: not alive(engine_pids(tmp_path)))
    assert (tmp_path / "cleaned").exists()


def test_the_next_run_waits_until_a_killed_run_s_server_is_gone(owner, tmp_path):
    owner.kill()
    owner.wait()
    with holding_machine("next"):
        assert alive(engine_pids(tmp_path)) == []


def test_when_the_keeper_dies_too_the_next_run_ends_the_server(owner, tmp_path, progress):
    (keeper,) = psutil.Process(owner.pid).children()
    owner.send_signal(signal.SIGSTOP)
    keeper.kill()
    owner.kill()
    owner.wait()
    time.sleep(0.2)
    assert alive(engine_pids(tmp_path)) == engine_pids(tmp_path)
    with background(["sleep", "60"], tmp_path / "bystander.log") as bystander:
        with holding_machine("next"):
            assert alive(engine_pids(tmp_path)) == []
        assert bystander.poll() is None
    assert (tmp_path / "cleaned").exists()
    assert "Ended 2 processes that a killed run had left behind." in progress


def test_when_only_the_keeper_dies_its_owner_ends_the_server(tmp_path):
    with supervised(Command(stubborn_server(tmp_path), {}), tmp_path / "log") as process:
        await_start(tmp_path)
        process.keeper.kill()
        assert process.wait(None) == 128 + signal.SIGKILL
    assert alive(engine_pids(tmp_path)) == []


def test_a_folder_that_others_can_write_is_not_obeyed(tmp_path, monkeypatch):
    monkeypatch.setenv("K3REPRO_LOCK_DIR", str(tmp_path))
    (tmp_path / f"k3repro-{os.getuid()}").mkdir()
    (tmp_path / f"k3repro-{os.getuid()}").chmod(0o777)
    with pytest.raises(InfrastructureError, match="not a private folder"), holding_machine("x"):
        pass
