"""Two ranks on a real two-node Slurm."""

import os
import signal

import psutil
import pytest

from k3repro.warehouse.folder import find_run
from tests.doubles import slurm_cluster
from tests.support import BIN, alive, background, engine_pids, k3repro, sets, wait_until

UNAVAILABLE = slurm_cluster.why_unavailable()
pytestmark = [
    pytest.mark.slow,
    pytest.mark.ci,
    pytest.mark.skipif(bool(UNAVAILABLE), reason=str(UNAVAILABLE)),
]

TWO_NODES = ("nodes=2", "server.flags.tp-size=2")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm_cluster.two_nodes(tmp_path_factory.mktemp("slurm")) as started:
        yield started


def run_in(cluster, log, recipe, *overrides):
    argv = [BIN / "k3repro", "run", recipe, *sets(*TWO_NODES, *overrides)]
    return background(cluster.allocated(argv), log)


def await_line(process, log, text, timeout_s=120):
    wait_until(lambda: text in log.read_text() or process.poll() is not None, timeout_s)
    assert process.poll() is None, log.read_text()


def in_cluster(cluster, word):
    """The live processes of this cluster's jobs whose command line holds the word."""
    found = []
    for process in psutil.process_iter(["cmdline", "environ"]):
        own = (process.info["environ"] or {}).get("SLURM_CONF") == cluster.env["SLURM_CONF"]
        if own and word in " ".join(process.info["cmdline"] or []):
            found.append(process)
    return found


def test_when_a_rank_is_killed_all_stop_and_are_launched_again(cluster, toy, home):
    (hold := toy.with_name("hold")).touch()
    log = toy.with_name("run.log")
    with run_in(cluster, log, toy, "server.flags={fault: deaf, hold-input-tokens: 16}") as process:
        wait_until(hold.with_suffix(".reached").exists)
        ranks = {int(path.name): path.read_text() for path in toy.with_name("pids").iterdir()}
        assert sorted(ranks.values()) == ["0", "0", "1", "1"]
        os.kill(min(pid for pid, rank in ranks.items() if rank == "1"), signal.SIGKILL)
        await_line(process, log, "is launched again")
        assert alive(ranks) == []
        hold.unlink()
        assert process.wait(120) == 0
    assert alive(engine_pids(toy.parent)) == []
    folder = find_run(home, "latest")
    record = folder.read()
    assert ["rank 1 was ended by SIGKILL" in crash.cause for crash in record.crashes] == [True]
    assert [(cell.launch, cell.trusted) for cell in record.cells] == [(2, True)]
    assert (record.machine.node_count, len(record.machine.nodes)) == (2, 2)
    for rank, node in enumerate(cluster.nodes):
        said = folder.server_log(record.launches[0], rank).read_text()
        assert f"rank {rank} meets at 127.0.0.1:" in said
        assert f"over lo on {node}" in said


def test_scancel_leaves_no_rank(cluster, toy):
    log = toy.with_name("run.log")
    with run_in(cluster, log, toy, "server.flags.fault=[deaf, stall]") as process:
        await_line(process, log, "Sending one request")
        (job,) = cluster.run(
            "squeue", "--noheader", "--states=running", "--format=%i"
        ).stdout.split()
        assert cluster.run("scancel", job).returncode == 0
        assert process.wait(120) != 0
    wait_until(lambda: not alive(engine_pids(toy.parent)))


@pytest.mark.engine
def test_real_sglang_on_two_nodes(cluster, user_cache, tmp_path, home):
    """One launch shows both: it is checked and measured, and then loses a rank."""
    assert (
        k3repro("prepare", "cpu-smoke").returncode == 0
    )  # The cluster's network reaches no registry.
    log = tmp_path / "run.log"
    overrides = (
        "server.env={SGLANG_CPU_OMP_THREADS_BIND: '0|1', OMP_NUM_THREADS: 1}",
        "workloads.sweep={concurrency: [2], repeats: 100, output_tokens: 4}",
        "server.relaunches=0",
        "checks.logits.under_load=false",
    )
    with run_in(cluster, log, "cpu-smoke", *overrides) as process:
        await_line(process, log, "repeat 2", timeout_s=600)
        schedulers = in_cluster(cluster, "sglang::scheduler")
        assert sorted(p.environ()["SLURMD_NODENAME"] for p in schedulers) == list(cluster.nodes)
        engine = [p.pid for p in in_cluster(cluster, "launch_server") + schedulers]
        max(schedulers, key=lambda p: p.environ()["SLURMD_NODENAME"]).kill()
        assert process.wait(180) == 0
    assert alive(engine) == []
    assert in_cluster(cluster, "sglang::") == []
    record = find_run(home, "latest").read()
    assert [crash.kind for crash in record.crashes] == ["died"]
    assert [check.outcome for check in record.checks] == ["passed"] * 2
    assert record.cells[0].trusted
