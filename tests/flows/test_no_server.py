"""`k3repro run` on a machine with no Prefect server."""

import pytest

from k3repro.machines.ports import free_ports
from tests.support import BIN, alive, background, descendants, sets, wait_until

pytestmark = pytest.mark.slow


def test_its_own_prefect_does_not_outlive_a_killed_run(toy, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_ports(1)[0]}/api")
    hold, log = toy.with_name("hold"), toy.with_name("run.log")
    hold.touch()
    argv = [BIN / "k3repro", "run", toy, *sets("server.flags.hold-input-tokens=16")]
    with background(argv, log) as process:
        wait_until(hold.with_suffix(".reached").exists)
        children = alive(descendants(process.pid))
        process.kill()
    assert len(children) == 7  # Three keepers, Prefect, the sampler, and the engine's two.
    wait_until(lambda: not alive(children))
    assert "does not answer, so this run will not show there" in log.read_text()
