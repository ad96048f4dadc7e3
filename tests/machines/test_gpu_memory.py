import threading

import pytest

from k3repro.machines.gpus import amd, free_memory
from tests.doubles import records
from tests.doubles.fake_gpus import write_amd_machine
from tests.support import wait_until


@pytest.fixture
def wait(tmp_path, monkeypatch):
    write_amd_machine(tmp_path, 8)
    monkeypatch.setattr(amd, "SYS", tmp_path / "sys")
    monkeypatch.setattr(amd, "DEV", tmp_path / "dev")
    monkeypatch.setattr(free_memory, "_INTERVAL_S", 0.01)
    node = records.NODE.model_copy(update={"gpus": tuple(amd.read())})
    return lambda: free_memory.await_free_memory("amd", node, threading.Event())


def use(root, gib):
    (root / "used").write_text(str(int(gib * 2**30)))
    (root / "used").replace(root / "sys/class/drm/renderD128/device/mem_info_vram_used")


def test_a_launch_waits_for_the_last_servers_memory(wait, tmp_path, progress):
    use(tmp_path, 0.5)
    wait()
    assert progress == []
    use(tmp_path, 250)
    (waiting := threading.Thread(target=wait, daemon=True)).start()
    wait_until(lambda: progress)
    assert waiting.is_alive()
    use(tmp_path, 0)
    wait_until(lambda: not waiting.is_alive())
    assert not [line for line in progress if "Warning" in line]


def test_it_does_not_wait_for_ever(wait, tmp_path, progress, monkeypatch):
    monkeypatch.setattr(free_memory, "MOST_WAIT_S", 0)
    use(tmp_path, 250)
    wait()
    assert "250 GiB less free" in progress[-1]
