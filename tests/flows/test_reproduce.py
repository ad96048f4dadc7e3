"""The flow on real Prefect, DuckDB and Great Expectations, with the fake engine's faults."""

import json
import signal
import socket
from contextlib import contextmanager

import pytest

from k3repro.core.errors import BadInput, DownloadError, InfrastructureError
from k3repro.core.files import file_sha256
from k3repro.core.trust import failures
from k3repro.warehouse.folder import find_run, run_folders
from k3repro.warehouse.query import query
from k3repro.weights import model_files
from tests.doubles.fake_engine import write_model, write_shard
from tests.support import BIN, alive, background, engine_pids, k3repro, sets, wait_until

pytestmark = pytest.mark.slow


def more_workloads(*input_tokens):
    return [
        f"workloads.in{n}={{input_tokens: {n}, output_tokens: 4, concurrency: 1, warmup_tokens: 0}}"
        for n in input_tokens
    ]


def trusted(record):
    return {(cell.key.arm, cell.key.workload) for cell in record.cells if cell.trusted}


def test_a_valid_run(run_flow, toy, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    monkeypatch.setenv("SGLANG_SIMULATE_ACC_LEN", "7")
    record = run_flow(toy, "arms.tuned={}", "workloads.sweep.repeats=2")
    assert record.status == "valid"
    assert [launch.arm for launch in record.launches] == ["tuned", "baseline"]
    assert len({cell.prompts_sha256 for cell in record.cells if cell.trusted}) == 4
    assert query(home, "SELECT count(*), sum(output_tokens) FROM requests").rows == [(32, 256)]
    assert alive(engine_pids(toy.parent)) == []

    folder = find_run(home, record.run_id)
    files = {str(p.relative_to(folder.path)): p for p in folder.path.rglob("[!.]*") if p.is_file()}
    manifest = json.loads(files.pop("manifest.json").read_text())["sha256"]
    assert manifest == {name: file_sha256(path) for name, path in files.items()}
    stored = b"".join(path.read_bytes() for path in files.values())
    for secret in (b"hf_0123456789", b"sk-from-the-server", b"sk-in-the-command"):
        assert secret not in stored
    info = json.loads(folder.server_info_path(record.launches[0]).read_text())
    assert info["max_total_tokens"] == 4096
    assert not {"HF_TOKEN", "SGLANG_SIMULATE_ACC_LEN"} & info["environment"].keys()


def test_each_fault_costs_only_its_own_arm(run_flow, toy):
    faults = ("cut", "half", "overcount", "cache-hit", "wrong-prefill")
    record = run_flow(toy, *(f"arms.{fault}.flags.fault={fault}" for fault in faults))
    assert record.status == "quarantined"
    assert {cell.key.arm: cell.excluded_by for cell in record.cells} == {
        "cut": "gate error-rate failed",
        "half": "gate exact-lengths failed",
        "overcount": "gate exact-lengths failed",
        "cache-hit": "gate cold-cache failed",
        "wrong-prefill": "check logits-prefill failed",
        "baseline": None,
    }
    assert (
        "gate error-rate failed on cut/sweep c=4 repeat 1: "
        "expect_column_values_to_be_between(failed_requests) saw 2, expected 0"
    ) in failures(record)


def test_a_failed_server_is_explained_and_the_next_arm_runs(run_flow, toy):
    causes = {
        "crash-at-load": "exited with status 1: ValueError: the checkpoint has no lm_head",
        "impostor": "is not the one that this run started",
        "no-plugin": "the k3repro plugin loaded in 0 of the 1 schedulers",
        "never-ready": "was not ready after 5 s",
        "stall": "the server sent nothing for 2 s",
    }
    limits = ("server.stall_timeout_s=2", "server.startup_timeout_s=5")
    record = run_flow(toy, *limits, *(f"arms.{fault}.flags.fault={fault}" for fault in causes))
    assert record.status == "failed"
    for launch in record.launches[:-1]:
        assert causes[launch.arm] in launch.error
    # Only a server that has been ready is worth another launch.
    assert [launch.arm for launch in record.launches] == [*causes, "stall", "baseline"]
    assert [(crash.arm, crash.kind) for crash in record.crashes] == [("stall", "stalled")] * 2
    assert trusted(record) == {("baseline", "sweep")}
    assert alive(engine_pids(toy.parent)) == []


def test_an_unknown_flag_is_refused_before_the_weights_and_the_launch(run_flow, toy, home):
    with pytest.raises(BadInput, match="--page-sise: this SGLang has no such flag; did you mean"):
        run_flow(toy, "arms.tuned.flags.page-sise=2")
    record = find_run(home, "latest").read()
    assert (record.status, record.weights, record.launches) == ("failed", None, ())


def test_only_the_speculative_arm_gets_the_draft(run_flow, toy):
    draft = write_model(toy.with_name("draft"))
    (draft / "tokenizer.json").unlink()
    record = run_flow(
        toy, f"draft={{name: d, path: {draft}}}", "arms.tuned.flags.speculative-algorithm=DSPARK"
    )
    assert record.status == "valid"
    assert [str(draft) in launch.command for launch in record.launches] == [True, False]
    assert record.identity.parts["draft_weights"] == record.draft_weights.sha256


def test_a_taken_port_is_refused_before_anything_starts(run_flow, toy, home):
    with socket.create_server(("127.0.0.1", 0)) as older:
        port = older.getsockname()[1]
        with pytest.raises(InfrastructureError, match=f"port {port} .* already in use"):
            run_flow(toy, f"server.port={port}")
    assert run_folders(home) == []


def test_an_unchecked_arm_is_not_trusted_and_a_capped_cell_is_skipped(run_flow, toy):
    record = run_flow(
        toy,
        "checks.logits=null",
        "workloads.sweep.concurrency=[2, 3, 4]",
        "server.flags={resolved-request-cap: 3, resolved-pool-tokens: 50}",
    )
    assert [cell.excluded_by for cell in record.cells] == ["its server's output was never checked"]
    assert {cell.key.concurrency: cell.reason for cell in record.skipped_cells} == {
        3: "the server's cache of 50 tokens holds 2 such requests at once",
        4: "the server runs at most 3 requests at once; raise max-running-requests",
    }


def test_only_a_broken_download_is_retried(run_flow, toy, home, monkeypatch):
    fetch, errors = model_files.fetch_weights, [BadInput("no such model"), DownloadError("reset")]

    def flaky(model):
        if errors:
            raise errors.pop(0)
        return fetch(model)

    monkeypatch.setattr(model_files, "fetch_weights", flaky)
    with pytest.raises(BadInput):
        run_flow(toy)
    assert query(home, "SELECT status, error FROM runs").rows == [("failed", "no such model")]
    assert run_flow(toy).status == "valid"
    assert errors == []


@contextmanager
def held_in_cell_3_of_5(toy):
    hold = toy.with_name("hold")
    hold.touch()
    options = sets(*more_workloads(20, 30, 40, 50), "server.flags.hold-input-tokens=30")
    argv = [BIN / "k3repro", "run", toy, *options]
    with background(argv, toy.with_name("run.log")) as process:
        wait_until(hold.with_suffix(".reached").exists)
        yield process
    hold.unlink()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_server_and_stores_the_run(prefect_api, toy, home, number):
    with held_in_cell_3_of_5(toy) as process:
        process.send_signal(number)
        assert process.wait(120) == 128 + number
    assert alive(engine_pids(toy.parent)) == []
    assert (
        query(home, "SELECT status, trusted FROM runs JOIN cells USING (run_id)").rows
        == [("interrupted", False)] * 2
    )
    output = toy.with_name("run.log").read_text()
    assert "--resume" in output
    assert "Traceback" not in output


def test_after_sigkill_in_cell_3_of_5_two_are_kept_and_resume_runs_three(run_flow, toy, home):
    with held_in_cell_3_of_5(toy) as process:
        process.kill()
        wait_until(lambda: not alive(engine_pids(toy.parent)))
    listed = json.loads(k3repro("list", "--json").stdout)["runs"]
    assert [(run["status"], run["trusted"]) for run in listed] == [("interrupted", 0)]
    folder = find_run(home, "latest")
    before = {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}

    shard = toy.with_name("model") / "model.safetensors"
    write_shard(shard, data=b"\1" * 8)
    with pytest.raises(BadInput, match=r"fingerprint would change \(weights: "):
        run_flow(None, resume=folder.run_id)
    assert before == {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}

    write_shard(shard)
    record = run_flow(None, resume=folder.run_id)
    assert (record.run_id, record.status, record.error) == (folder.run_id, "valid", None)
    assert [(cell.launch, cell.trusted) for cell in record.cells] == [(1, True)] * 2 + [
        (2, True)
    ] * 3
    cells = {path: data for path, data in before.items() if path.match("cells/*/*.parquet")}
    assert [path.read_bytes() == data for path, data in cells.items()] == [True] * 2
    assert query(home, "SELECT count(*) FROM cells").rows == [(5,)]


def test_the_command_reports_a_quarantined_run(prefect_api, toy):
    done = k3repro("run", toy, "--json", *sets("server.flags.fault=half"))
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "quarantined")
    assert "Measuring baseline/sweep c=4" in done.stderr
    assert "Traceback" not in done.stderr and "Task run" not in done.stderr
