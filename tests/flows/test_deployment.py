"""`k3repro serve` with a real Prefect server, driven by the `prefect` command."""

import json
import os
import re
import subprocess
from types import SimpleNamespace

import httpx
import pytest

from k3repro.machines.ports import free_ports
from k3repro.warehouse.folder import find_run
from tests.conftest import USER_CACHE
from tests.real_engines import ONE_THREAD
from tests.support import (
    BIN,
    alive,
    background,
    command,
    descendants,
    duckdb_client,
    engine_pids,
    k3repro,
    wait_until,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    env = os.environ | {
        "K3REPRO_HOME": str(folder / "home"),
        "K3REPRO_CACHE": str(USER_CACHE),
        "PREFECT_HOME": str(folder / "prefect"),
        "PREFECT_RUNNER_POLL_FREQUENCY": "2",
    }
    log = folder / "serve.log"
    argv = [BIN / "k3repro", "serve", "--port", free_ports(1)[0]]
    with background(argv, log, env=env, cwd=folder) as process:
        url = wait_until(lambda: re.search(r"export PREFECT_API_URL=(\S+)", log.read_text()))[1]
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as api:
            wait_until(lambda: api.get("/deployments/name/reproduce/default").is_success)
            yield SimpleNamespace(home=folder / "home", api=api, env=env | {"PREFECT_API_URL": url})
        children = descendants(process.pid)
    wait_until(lambda: not alive(children))


def start(served, recipe, *overrides, watch=True):
    parameters = ["-p", f"recipe={recipe}"]
    if overrides:
        parameters += ["-p", f"overrides={json.dumps(overrides)}"]
    options = ["--watch"] if watch else []
    done = command(
        "prefect", "deployment", "run", "reproduce/default", *parameters, *options, env=served.env
    )
    return done, re.search(r"UUID: (\S+)", done.stdout)[1]


def state(served, flow_run):
    return served.api.get(f"/flow_runs/{flow_run}").json()["state"]


def related(served, kind, flow_run):
    found = served.api.post(f"/{kind}/filter", json={"flow_runs": {"id": {"any_": [flow_run]}}})
    return found.json()


def summary_artifact(served, flow_run):
    artifacts = related(served, "artifacts", flow_run)
    (summary,) = [artifact for artifact in artifacts if artifact["key"] == "k3repro-summary"]
    return summary["data"]


def test_the_nightly_is_offered_and_spends_nothing_unasked(served):
    deployment = served.api.get("/deployments/name/nightly/default").json()
    assert deployment["entrypoint"] == "k3repro.flows.nightly.nightly"
    assert deployment["schedules"] == []


def test_a_quarantined_run_is_a_failed_flow_run(served, toy_built):
    done, flow_run = start(served, toy_built, "server.flags.fault=half")
    assert done.returncode == 1
    assert state(served, flow_run)["type"] == "FAILED"
    assert "quarantined: gate exact-lengths failed" in state(served, flow_run)["message"]
    printed = " ".join(done.stdout.split())
    assert re.search(r"k3repro.run.failed \* run \S+ is quarantined: gate exact-lengths", printed)
    assert "Progress: cell 1 of 1" in printed
    summary = summary_artifact(served, flow_run)
    assert "quarantined" in summary
    (report,) = re.findall(r"\[The full report\]\(file://(.*)\)", summary)
    assert "exact-lengths" in (served.home / "reports" / report.rpartition("/")[2]).read_text()


def test_a_cancel_leaves_no_engine(served, toy_built):
    hold = toy_built.with_name("hold")
    hold.touch()
    _, flow_run = start(served, toy_built, "server.flags.hold-input-tokens=16", watch=False)
    wait_until(hold.with_suffix(".reached").exists)
    assert command("prefect", "flow-run", "cancel", flow_run, env=served.env).returncode == 0
    wait_until(lambda: state(served, flow_run)["type"] == "CANCELLED")
    wait_until(lambda: find_run(served.home, "latest").is_sealed)
    assert alive(engine_pids(toy_built.parent)) == []
    assert find_run(served.home, "latest").read().status == "interrupted"


@pytest.mark.engine
def test_cpu_smoke_on_real_sglang_while_a_client_holds_the_warehouse(served):
    assert k3repro("rebuild", env=served.env).returncode == 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = [BIN / "duckdb", "-csv", "-noheader", served.home / "warehouse.duckdb"]
    with subprocess.Popen(argv, **pipes) as client:
        print("SELECT 'open';", file=client.stdin, flush=True)
        assert client.stdout.readline() == "open\n"
        done, flow_run = start(served, "cpu-smoke", ONE_THREAD)
        assert done.returncode == 0, state(served, flow_run)["message"]
        assert duckdb_client(
            served.home,
            "SELECT status, sglang_version, count(*) FILTER (trusted) AS trusted FROM runs "
            "JOIN cells USING (run_id) WHERE recipe = 'cpu-smoke' GROUP BY ALL",
        ) == [{"status": "valid", "sglang_version": "0.5.23", "trusted": 6}]

    steps = {re.split("[- ]", task["name"])[0] for task in related(served, "task_runs", flow_run)}
    assert steps >= {"doctor", "provision", "launch", "check", "benchmark", "gate", "store"}
    assert "| baseline | sweep | random | c=4 |" in summary_artifact(served, flow_run)
