"""Profiles of real engines."""

import json

import pytest

from k3repro.warehouse.query import query
from tests.real_engines import ONE_THREAD
from tests.support import k3repro

SHORT = (
    ONE_THREAD,
    "workloads.sweep={concurrency: [1], repeats: 1, requests_per_stream: 1}",
    "checks.logits={under_load: false, probes: 1, sampled_tokens: 0}",
    "profile={steps: 3}",
)


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize("recipe", [["cpu-smoke"], ["cpu-vllm", "arms.ngram=null"]], ids=str)
def test_a_profile_is_captured_and_read(run_flow, user_cache, home, recipe):
    record = run_flow(*recipe, *SHORT)

    assert record.status == "valid", record.error
    assert [(one.stage, one.on_cpu) for one in record.profiles] == [
        ("prefill", True),
        ("decode", True),
    ]
    sql = "SELECT stage, kernel_class FROM profiles WHERE kernel_us > 0"
    assert {("prefill", "GEMM"), ("decode", "GEMM")} <= {*query(home, sql).rows}
    assert "baseline, decode at c=1, up to 3 steps: " in k3repro("explain").stdout
    (kept,) = (home / "runs" / record.run_id / "profiles").glob("*-decode")
    read = json.loads(k3repro("explain", "--trace", kept, "--json").stdout)
    assert read["kernel_us"] == pytest.approx(sum(t.kernel_us for t in record.profiles[1].times))
    assert k3repro("export", "latest", "-o", home / "run.zip").returncode == 0
    assert k3repro("verify", home / "run.zip").returncode == 0


@pytest.mark.slow
def test_a_server_that_cannot_profile_still_gives_a_valid_run(run_flow, toy):
    record = run_flow(toy, "profile={steps: 3}")

    assert (record.status, record.profiles) == ("valid", ())
