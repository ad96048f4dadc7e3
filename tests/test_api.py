import asyncio
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from k3repro import api
from tests.doubles import k3_runs
from tests.doubles.short_runs import short_run
from tests.project.examples import blocks
from tests.project.stored import FIXTURES
from tests.support import k3repro
from tests.tasks.test_importing import SGLANG


@pytest.fixture
def stored(home):
    runs = [short_run("mi355x"), short_run("b300")]
    for run in runs:
        k3_runs.store(home, run)
    return [run.run_id for run in runs]


def printed(*arguments):
    done = k3repro(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def rows(frame, columns):
    return json.loads(frame[columns].to_json(orient="records", double_precision=15))


def test_every_function_is_offered_and_every_offer_is_documented():
    defined = [n for n, one in vars(api).items() if getattr(one, "__module__", "") == api.__name__]
    assert {name for name in defined if not name.startswith("_")} <= set(api.__all__)
    # A dataclass with no docstring is given its signature as one.
    docs = {name: getattr(api, name).__doc__ for name in api.__all__}
    assert [name for name, doc in docs.items() if not doc or doc.startswith(f"{name}(")] == []


def test_importing_it_does_not_import_prefect():
    code = "import sys, k3repro.api; print('prefect' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_plan_takes_overrides_and_prices_as_values():
    def planned(price):
        overrides = {"arms.baseline.flags.mem-fraction-static": 0.91, "team": "Lab: #7"}
        return api.plan("wafer-mi355x", overrides, prices={"MI355X": price})

    cheap, dear = planned(1 / 3), planned("1")
    assert ["--mem-fraction-static 0.91 " in arm.commands[0] for arm in cheap.arms] == [False, True]
    assert dear.timing.cost == pytest.approx(3 * cheap.timing.cost)


def test_numbers_from_a_dataframe_count_as_plain_ones():
    def command(seed, flag):
        overrides = {"server.flags.random-seed": seed, "server.flags.enable-metrics": flag}
        return api.plan("cpu-smoke", overrides | {"seed": seed}).arms[0].commands

    assert command(np.int64(3), np.False_) == command(3, False)
    assert api.query("SELECT $n + 1 AS n", n=np.int64(3)).n.item() == 4
    with pytest.raises(api.BadInput, match="cannot hold a set"):
        api.plan("cpu-smoke", {"workloads.sweep.concurrency": {1, 2}})


def test_a_path_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.zip").write_bytes((FIXTURES / "format-2-bundle.zip").read_bytes())
    (run_id,) = api.import_file("~/in.zip")
    assert api.export_run(run_id, "~/out.zip") == tmp_path / "out.zip"


@pytest.mark.slow
def test_verdicts_are_those_of_the_command(stored):
    found, columns = api.verdicts(stored[0], tolerance=0.01), ["claim", "verdict", "run_id"]
    expected = printed("verdict", stored[0], "--tolerance", "1%")
    assert list(found.columns) == list(expected[0])
    assert rows(found, columns) == [{key: row[key] for key in columns} for row in expected]
    assert set(found.run_id.dropna()) == {stored[0]}


@pytest.mark.slow
def test_costs_are_those_of_the_command(stored):
    found = api.cost(prices={"MI355X": 4}, utilisation=0.5, ttft_ms=1e6, against="B300")
    options = ["--price", "MI355X=4", "--utilisation", "50%", "--ttft-ms", "1e6"]
    expected = printed("cost", *options, "--against", "B300")
    assert list(found.run_id) == [row["run_id"] for row in expected] != []
    assert list(found.per_million_tokens) == [row["per_million_tokens"] for row in expected]
    assert set(found.against.dropna()) == {row["against"] for row in expected} - {None} != set()


def test_a_cost_with_nothing_to_price_has_columns_and_says_why(progress):
    found = api.cost(ttft_ms=1000)
    assert found.empty and "per_million_tokens" in found.columns
    assert "cannot be held to an SLO" in progress[-1]


def test_a_query_gives_typed_columns_and_takes_parameters(stored):
    sql = "SELECT concurrency, output_tok_s FROM cells WHERE run_id = $run AND concurrency > $least"
    found = api.query(sql, run=stored[0], least=8)
    assert min(found.concurrency) == 64
    assert [dtype.kind for dtype in found.dtypes] == ["i", "f"]
    assert set(api.query("runs").run_id) == set(stored)
    assert len(api.query("cost_at_slo", max_ttft_ms=1e-3)) < len(api.query("cost_at_slo"))


def test_two_runs_are_compared(stored):
    found = api.compare(*stored)
    assert (found.a, found.b, found.same_fingerprint) == (*stored, False)
    assert found.changes


def test_a_bundle_goes_from_one_home_to_another(tmp_path, monkeypatch):
    (run_id,) = api.import_file(FIXTURES / "format-2-bundle.zip")
    monkeypatch.chdir(tmp_path)
    assert api.export_run(run_id) == Path(f"{run_id}.zip")
    monkeypatch.setenv("K3REPRO_HOME", str(tmp_path / "other"))
    assert api.import_file(f"{run_id}.zip") == [run_id] == list(api.query("runs").run_id)
    assert api.load_run().status == "valid"


def test_another_tools_results_are_described_by_keywords(tmp_path):
    (tmp_path / "bench.jsonl").write_text(json.dumps(SGLANG))
    said = {"team": "Lab 7", "model": "kimi-k3", "accelerator": "MI355X", "gpus": 8}
    (run_id,) = api.import_file(tmp_path / "bench.jsonl", parallelism={"tp": 8}, **said)
    run = api.load_run(run_id)
    assert (run.origin, run.recipe.team) == ("imported", "Lab 7")
    assert [arm.flags["tp-size"] for arm in run.recipe.arms.values()] == [8]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: api.run("cpu-smoke", {"sed": 1}), "unknown key"),
        (lambda: api.plan("wafer-mi355"), "wafer-mi355x"),
        (lambda: api.load_run("latest"), "there is no run"),
        (lambda: api.query("SELECT speed FROM runs"), "speed"),
        (lambda: api.verdicts(tolerance=10), "tolerance"),
        (lambda: api.verdicts(claims="missing.yaml"), "missing.yaml"),
        (lambda: api.cost(utilisation=60), "utilisation"),
        (lambda: api.cost(ttft_ms=0), "ttft_ms"),
        (lambda: api.cost(prices={"MI355X": -1}), "MI355X=-1"),
        (lambda: api.import_file("~nobody-by-that-name/x.zip"), "x.zip"),
        (lambda: api.import_file("x.json", gpus=0), "at least 1"),
        (lambda: api.import_file("x.json", prompts="words"), "prompts"),
        (lambda: api.import_file("x.json", parallelism={"tensor": 8}), "tp, pp"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(api.BadInput, match=cause):
        call()


@pytest.mark.slow
def test_a_recipe_runs_inside_an_event_loop_as_in_a_notebook(toy, recwarn):
    async def cell():
        return api.run(toy, {"workloads.sweep.concurrency": [1, 2]})

    run = asyncio.run(cell())
    assert run.status == "valid" and run == api.load_run()
    assert sorted(api.query("FROM cells WHERE trusted").concurrency) == [1, 2]
    assert [str(one.message) for one in recwarn if "never awaited" in str(one.message)] == []


@pytest.mark.slow
def test_a_run_that_is_not_valid_is_raised_with_its_record(toy):
    with pytest.raises(api.RunNotValid) as raised:
        api.run(toy, {"server.flags.fault": "wrong-prefill"})
    assert raised.value.record.status == "quarantined"
    assert raised.value.record == api.load_run()


@pytest.mark.engine
@pytest.mark.long
def test_the_guide_runs_as_it_is_written(user_cache, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("python"):
        if block.page == "python":
            exec(block.text, names)
    printed = capsys.readouterr().out
    assert "chunked-prefill-size: unset -> 64" in printed and 'unknown key "repeat"' in printed
    assert api.import_file("chunked.zip") == [names["b"].run_id]
