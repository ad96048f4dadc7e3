"""Nights on one real Prefect server, with real workers in the pools `left` and `right`."""

import json
import os
import shutil
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.flow_engine import run_flow
from prefect.states import Running, Scheduled

from k3repro.analysis.bundles.scrubbing import Scrubber
from k3repro.analysis.bundles.shareable import shareable
from k3repro.core.errors import BadInput, InfrastructureError
from k3repro.core.files import try_lock
from k3repro.environments.loading.matrices import load_matrix
from k3repro.flows import deployments
from k3repro.flows.nightly import NightNotFine, nightly
from k3repro.flows.support import dispatch, night_lock, prefect_api
from k3repro.flows.support.night_results import results_of
from k3repro.flows.support.schedule import deploy_nightly
from k3repro.machines.machine_lock import open_shared_lock
from k3repro.machines.ports import LOOPBACK, free_ports
from k3repro.machines.supervised import Process
from k3repro.tasks.nightly.exchange import Exchange
from k3repro.tasks.nightly.night import plan_night
from k3repro.warehouse.folder import find_run, run_folders
from k3repro.warehouse.nights import read_nights, write_outcome
from tests.conftest import USER_CACHE
from tests.doubles.webhook import webhook
from tests.project.examples import example
from tests.support import (
    BIN,
    ROOT,
    alive,
    background,
    command,
    duckdb_client,
    engine_pids,
    k3repro,
    wait_until,
)

pytestmark = [pytest.mark.slow, pytest.mark.ci]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS", "2")
        patch.setenv("PREFECT_WORKER_QUERY_SECONDS", "2")
        with (
            prefect_api.local_server(LOOPBACK, free_ports(1)[0]) as url,
            httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
        ):
            patch.setenv("PREFECT_API_URL", url)
            yield client


@contextmanager
def worker(pool, home):
    """As if on a machine of its own, but for the cache."""
    home.mkdir(exist_ok=True)
    env = os.environ | {"K3REPRO_HOME": str(home), "K3REPRO_CACHE": str(USER_CACHE)}
    env["K3REPRO_LOCK_DIR"] = str(home / "locks")
    argv = [BIN / "prefect", "worker", "start", "--type", "process", "--pool", pool]
    with background(argv, home / "worker.log", env=env, cwd=home):
        yield


@pytest.fixture(scope="module")
def workers(server, tmp_path_factory):
    with ExitStack() as stack:
        for pool in ("left", "right"):
            stack.enter_context(worker(pool, tmp_path_factory.mktemp(pool)))
        for pool in ("left", "right"):
            path = f"/work_pools/{pool}/workers/filter"
            wait_until(lambda path=path: "ONLINE" in server.post(path).text)
        yield


def write_matrix(folder, entries, **settings):
    path = folder / "matrix.yaml"
    path.write_text(json.dumps(settings | {"entries": entries}, indent=1))
    return str(path)


def save_block(name, url, **options):
    body = {"subject": "{{subject}}", "text": "{{body}}"}
    CustomWebhookNotificationBlock(name=name, url=url, json_data=body, **options).save(name)
    return {"block": f"custom-webhook/{name}"}


def create_pool(name, with_worker=False):
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name=name, type="process"))
        if with_worker:  # It is online, and takes no work: it is busy.
            client.send_worker_heartbeat(name, "busy", heartbeat_interval_seconds=600)


def flow_runs(server, **filters):
    return server.post("/flow_runs/filter", json=filters | {"sort": "START_TIME_DESC"}).json()


def in_pool(server, name):
    return flow_runs(server, work_pools={"name": {"any_": [name]}})


def failed_night(matrix):
    with pytest.raises(NightNotFine) as ending:
        nightly(matrix)
    return ending.value


def test_each_planted_fault_gets_its_outcome_in_one_night(server, workers, toy_built, home):
    folder, slow = toy_built.parent, toy_built.with_name("slow")
    metric = "baseline/sweep/c=4/tpot_p50_ms"
    steady = {"recipe": "toy.yaml", "overrides": [f"server.flags.slow-file={slow}"]}
    (first,) = nightly(write_matrix(folder, {"slowed": steady | {"watch": [metric]}}))
    assert (first.outcome, "Too little history" in first.message) == ("fine", True)
    # A bundle hides the paths among the toy's flags, which makes it another series.
    run = find_run(home, first.run_id).read()
    series = shareable(run, Scrubber([], [])).identity.series
    for days in range(1, 9):
        past = {"night": f"past-{days}", "at": first.at - timedelta(days), "series": series}
        write_outcome(home, first.model_copy(update=past))

    slow.touch()
    create_pool("deserted")
    toy = {"recipe": "toy.yaml", "pool": "right"}
    entries = {
        "absent": toy | {"pool": "deserted"},
        "slowed": steady | {"watch": [metric], "pool": "left"},
        "faulty": toy | {"overrides": ["server.flags.fault=wrong-prefill"]},
        "killed": toy | {"overrides": ["server.flags.crash-input-tokens=16"]},
    }
    with webhook() as (url, received):
        notify = save_block("team", url)
        matrix = write_matrix(folder, entries, exchange="back", worker_wait="1s", notify=notify)
        done = k3repro("nightly", "run", matrix, "--json")
    assert done.returncode == 1, done.stderr
    night = {one["entry"]: SimpleNamespace(**one) for one in json.loads(done.stdout)}
    endings = {name: one.outcome for name, one in night.items()}
    assert endings == {
        "slowed": "slower",
        "faulty": "wrong",
        "killed": "infrastructure_failure",
        "absent": "infrastructure_failure",
    }, done.stderr
    assert f"{metric}: +" in night["slowed"].message
    assert "out of memory" in night["killed"].message
    assert 'no worker served the work pool "deserted"' in night["absent"].message
    assert [run["state_type"] for run in in_pool(server, "deserted")] == ["CANCELLED"]

    messages = sorted(one.message for one in night.values())
    assert sorted(sent["text"] for sent in received) == messages
    state = flow_runs(server, flows={"name": {"any_": ["nightly"]}})[0]["state"]
    assert state["type"] == "FAILED"
    assert all(message in state["message"] for message in messages)
    assert "| faulty | pinned | wrong |" in server.get("/artifacts/k3repro-nightly/latest").text
    slower = {"filter": {"event": {"name": ["k3repro.nightly.slower"]}}}
    (event,) = wait_until(lambda: server.post("/events/filter", json=slower).json()["events"])
    assert event["payload"]["message"] == night["slowed"].message

    assert list((folder / "back").iterdir()) == []
    stored = duckdb_client(
        home,
        "SELECT DISTINCT entry, status FROM regressions LEFT JOIN runs USING (run_id) "
        f"WHERE night = '{night['slowed'].night}'",
    )
    assert {row["entry"]: row["status"] for row in stored} == {
        "slowed": "valid",
        "faulty": "quarantined",
        "killed": "failed",
        "absent": None,
    }


def test_a_run_past_its_limit_is_stopped_and_its_late_bundle_is_kept_but_not_judged(
    server, toy_built, home, monkeypatch
):
    folder, hold, wait = toy_built.parent, toy_built.with_name("hold"), Process.wait
    hold.touch()
    # However busy the machine, the limit passes while the engine holds a request.
    reached = hold.with_suffix(".reached").exists
    monkeypatch.setattr(Process, "wait", lambda *given: wait_until(reached) and wait(*given))
    entry = {"recipe": "toy.yaml", "overrides": ["server.flags.hold-input-tokens=16"]}
    ending = failed_night(write_matrix(folder, {"stuck": entry | {"time_limit": "1s"}}))
    assert (ending.exit_code, "stopped at its time limit of 1 s" in str(ending)) == (3, True)
    assert alive(engine_pids(folder)) == []

    matrix = write_matrix(folder, {"stuck": entry | {"pool": "missing"}}, exchange="back")
    night = plan_night(load_matrix(matrix))
    job = night.job(night.planned[0]).model_copy(update={"night": ending.outcomes[0].night})
    exchange = Exchange(night.matrix.exchange)
    with pytest.raises(InfrastructureError, match="does not see this night's ticket"):
        exchange.require_expected(job)
    (folder / "back").mkdir()
    exchange.send(job, find_run(home, "latest"))
    shutil.rmtree(home / "runs")
    kept = [f"{job.night}.broken.zip", "20000101-000000-ffffff.of-another-home.zip"]
    for name in kept:
        (folder / "back" / name).write_text("not a bundle")
    (tonight,) = failed_night(matrix).outcomes
    assert (tonight.run_id, 'no work pool "missing"' in tonight.message) == (None, True)
    assert [one.read().status for one in run_folders(home)] == ["interrupted"]
    assert {path.name for path in (folder / "back").iterdir()} == set(kept)


def test_a_refused_entry_does_not_keep_the_others_from_their_pools(server, tmp_path):
    entries = {"bad": {"recipe": "x"}, "good": {"recipe": "cpu-smoke", "pool": "missing"}}
    bad, good = failed_night(write_matrix(tmp_path, entries, exchange="back")).outcomes
    assert 'unknown recipe "x"' in bad.message
    assert 'no work pool "missing"' in good.message


def test_a_night_in_which_nothing_can_run_is_not_started(home):
    done = k3repro("nightly", "run", "wafer")
    assert (done.returncode, "or give --exchange" in done.stderr) == (2, True)
    assert read_nights(home) == []


def test_a_busy_worker_is_awaited_and_a_silent_one_is_not(server, tmp_path, monkeypatch):
    create_pool("busy", with_worker=True)
    entries = {"waiting": {"recipe": "cpu-smoke", "pool": "busy"}}
    matrix = write_matrix(tmp_path, entries, exchange="back", worker_wait="0.1s", queue_wait="5s")
    (result,) = results_of(plan_night(load_matrix(matrix)))
    assert result.error == "no worker was free within the matrix's queue_wait"

    night = plan_night(load_matrix(write_matrix(tmp_path, entries, exchange="back")))
    with get_client(sync_client=True) as client:
        sent = dispatch.Dispatch.send(
            dispatch.WorkPool(client, "busy", 1), night.job(night.planned[0]), "back"
        )
        client.set_flow_run_state(sent.flow_run_id, Running(), force=True)
        now_s = [0]
        monkeypatch.setattr(dispatch, "time", SimpleNamespace(monotonic=lambda: now_s[0]))
        for pulse in range(3):
            client.update_flow_run_labels(sent.flow_run_id, {dispatch.PULSE_LABEL: pulse})
            now_s[0] += dispatch.SILENCE_S + 1
            assert not sent.is_back()
        now_s[0] += dispatch.SILENCE_S + 1
        with pytest.raises(InfrastructureError, match="gave no sign"):
            sent.is_back()
        sent.cancel()
    assert [run["state_type"] for run in in_pool(server, "busy")] == ["CANCELLED"] * 2


@pytest.mark.parametrize(
    ("name", "private", "cause"),
    [("broken", True, "status 500"), ("strict", False, "allow_private_urls=True")],
)
def test_a_failed_notification_hides_nothing(server, tmp_path, home, name, private, cause):
    with webhook(500) as (url, _):
        notify = save_block(name, url, allow_private_urls=private)
        ending = str(failed_night(write_matrix(tmp_path, {"lost": {"recipe": "x"}}, notify=notify)))
    assert ('unknown recipe "x"' in ending, cause in ending) == (True, True)
    assert "secret-path" not in ending
    assert [one.outcome for one in read_nights(home)] == ["infrastructure_failure"]


def test_nights_neither_overlap_nor_pile_up(server, tmp_path):
    matrix = write_matrix(tmp_path, {"one": {"recipe": "cpu-smoke"}})
    with os.fdopen(open_shared_lock("k3repro-nightly.lock")) as lock:
        assert try_lock(lock.fileno())
        with pytest.raises(InfrastructureError, match="another night is running"):
            nightly(matrix)

    done = k3repro("nightly", "deploy", matrix, "--name", "missed", "--pool", "down")
    assert "prefect worker start --pool down" in done.stdout, done.stderr
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name("nightly/missed")
        states = [
            Scheduled(scheduled_time=datetime.now(UTC) - timedelta(days)) for days in (3, 2, 1)
        ]
        missed = [
            client.create_flow_run_from_deployment(
                deployment.id, state=state, tags=["auto-scheduled"]
            )
            for state in states
        ]
        assert [night_lock.why_obsolete(run) for run in missed] == [
            *["A later night is due."] * 2,
            None,
        ]
        run_flow(nightly, flow_run=missed[0])
        assert client.read_flow_run(missed[0].id).state.name == "Skipped"
        client.delete_deployment_schedule(deployment.id, deployment.schedules[0].id)
    assert night_lock.why_obsolete(missed[-1]) == "Its schedule has been switched off."


def test_serve_and_prefect_yaml_offer_the_default(server, tmp_path, monkeypatch):
    monkeypatch.setattr(deployments, "serve", lambda *all, **_: [one.apply() for one in all])

    def default():
        found = server.get("/deployments/name/nightly/default").json()
        zones = [one["schedule"]["timezone"] for one in found["schedules"]]
        return found["work_pool_name"], zones, found["parameters"]["matrix"]

    entries = {"one": {"recipe": "cpu-smoke"}}
    with pytest.raises(BadInput, match=r"matrix.yaml:3: notify.block: .*cannot be loaded"):
        deployments.serve_deployments(
            "", 0, write_matrix(tmp_path, entries, notify={"block": "a/b"})
        )
    matrix = write_matrix(tmp_path, entries, timezone="Asia/Tokyo")
    deployments.serve_deployments("", 0, matrix)
    assert default() == (None, ["Asia/Tokyo"], matrix)
    deployments.serve_deployments("", 0)
    assert default() == (None, [], None)

    create_pool("k3repro")
    done = command("prefect", "--no-prompt", "deploy", "--all", cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    deployments.serve_deployments("", 0)
    assert default() == ("k3repro", ["UTC"], "cpu")
    assert not server.get("/deployments/name/nightly/default").json()["parameters"].get("exchange")


@pytest.mark.engine
@pytest.mark.long
def test_cron_starts_a_night_that_compares_two_sglang_versions(server, workers, tmp_path, home):
    tiny = [
        "workloads.sweep={concurrency: [2], repeats: 1, output_tokens: 4}",
        "checks.logits.under_load=false",
        "server.env.OMP_NUM_THREADS=1",
    ]
    entries = {
        pool: {"recipe": "cpu-smoke", "environment": name, "overrides": tiny, "pool": pool}
        for pool, name in (("left", "cpu-sglang-0.5.23"), ("right", "cpu-sglang-1.0.1"))
    }
    # A sixth field holds the second.
    soon = f"{datetime.now(UTC) + timedelta(seconds=15):%M %H %d %m * %S}"
    matrix = load_matrix(write_matrix(tmp_path, entries, cron=soon, exchange="back"))
    assert deploy_nightly(matrix, "versions", None, "hub") == ["hub", "left", "right"]
    ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
    filters = {"deployments": {"name": {"any_": ["versions"]}}, "flow_runs": ended}
    with worker("hub", home):
        (night,) = wait_until(lambda: flow_runs(server, **filters), 840, every_s=1)
    assert (night["state_name"], night["auto_scheduled"]) == ("Completed", True), night["state"]

    rows = duckdb_client(home, example("sql", "max(night)"))
    assert [row["sglang_version"] for row in rows] == ["0.5.23", "1.0.1"]
    assert all(row["output_tok_s"] > 0 for row in rows)
