"""No stored or imported run can break a command for the others."""

import json
import math
import os
import random
import shutil
import sys
from datetime import timedelta

import pytest

from k3repro.analysis import compare, conclusions
from k3repro.analysis.cost import pricing
from k3repro.analysis.report import contents
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.verdicts import judging
from k3repro.cli.main import main
from k3repro.core.progress import log
from k3repro.environments.loading.price_lists import DEFAULT, price_lists
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.tasks.store.report_files import write_report
from k3repro.warehouse.folder import RunFolder
from k3repro.warehouse.query import query
from tests.doubles import k3_runs, records
from tests.doubles.whole_runs import files_of, rezip

GOOD, BAD = "20260102-030405-mi355x0", "20260103-030405-b3000"
SGLANG = {
    "backend": "sglang", "dataset_name": "random", "request_rate": math.inf,
    "max_concurrency": 4, "duration": 16.0, "completed": 4,
    "total_input_tokens": 4096, "total_output_tokens": 1600,
    "output_throughput": 100.0, "median_ttft_ms": 200.0, "mean_tpot_ms": 40.0,
}  # fmt: skip


@pytest.fixture
def k3repro(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(log, "propagate", True)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(sys, "argv", ["k3repro", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def two_systems(tmp_path_factory):
    home = tmp_path_factory.mktemp("two-systems")
    for day, system in enumerate(("mi355x", "b300")):
        run = k3_runs.k3_run(system, day=day)
        cells = [
            cell for cell in run.cells if cell.key.repeat in (1, 2) and cell.key.concurrency > 1
        ]
        k3_runs.store(
            home, run.model_copy(update={"cells": tuple(cells[:4]), "gates": run.gates[:2]})
        )
    refresh_warehouse(home)
    return home


@pytest.fixture
def bad(two_systems, home):
    """The newer of two K3 runs, for a test to spoil."""
    shutil.copytree(two_systems, home)
    return RunFolder(home / "runs" / BAD)


def changed(text, changes):
    record = json.loads(text)
    for key, value in changes.items():
        *parents, last = (
            key
            if isinstance(key, tuple)
            else (int(p) if p.isdigit() else p for p in key.split("."))
        )
        owner = record
        for part in parents:
            owner = owner[part]
        owner[last] = value
    return json.dumps(record)


def spoil(folder, changes):
    folder.record_path.write_text(changed(folder.record_path.read_text(), changes))
    folder.seal()


READING = [
    ["list"],
    ["verdict"],
    ["cost"],
    ["report"],
    ["show", "latest"],
    ["query", "cost_at_slo"],
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"started_at": "2026-01-03T03:04:05"}, "started_at is 2026-01-03T03:04:05, which has no time zone"),
        ({"cells.0.metrics.output_tok_s": 5e-324}, "cells.0.metrics.output_tok_s is 5e-324"),
        ({"checks.0.concurrency": 2**40}, "cannot be stored"),
    ],
)  # fmt: skip
def test_an_unusable_run_is_named_and_every_command_works_for_the_other(
    k3repro, bad, home, changes, said
):
    spoil(bad, changes)
    for arguments in READING:
        code, _, err = k3repro(*arguments)
        assert code == 0, (arguments, err)
        assert arguments[0] == "show" or (BAD in err and said in err), (arguments, err)
    assert query(home, "SELECT run_id FROM runs").rows == [(GOOD,)]
    assert query(home, "SELECT run_id FROM damaged_runs").rows == [(BAD,)]
    written = (home / "warehouse.duckdb").stat().st_mtime_ns
    assert refresh_warehouse(home).damaged.keys() == {BAD}
    assert (home / "warehouse.duckdb").stat().st_mtime_ns == written


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "arguments", "by_name"),
    [
        (conclusions, "host_setting_rows", ["list"], None),
        (judging, "Source", ["verdict"], ["verdict", GOOD, BAD]),
        (pricing, "measured_offers", ["cost"], ["cost", GOOD, BAD]),
        (contents, "setting", ["report"], ["report", GOOD, BAD]),
        (compare, "counted_points", None, ["compare", GOOD, BAD]),
    ],
)
def test_a_failure_that_nobody_foresaw_costs_only_its_run(
    k3repro, bad, monkeypatch, module, name, arguments, by_name
):
    real = getattr(module, name)
    monkeypatch.setattr(
        module,
        name,
        lambda run, *rest, **named: 1 / 0 if run.run_id == BAD else real(run, *rest, **named),
    )
    for asked, expected in ((arguments, 0), (by_name, 3)):
        if asked:
            code, _, err = k3repro(*asked)
            assert (code, BAD in err, GOOD in err) == (expected, True, False), err
            assert "ZeroDivisionError" in err


@pytest.mark.slow
def test_a_stored_flag_that_would_be_bad_input_costs_only_its_memory_plan(k3repro, bad, tmp_path):
    spoil(bad, {"recipe.server.flags.tp-size": "many"})
    code, _, err = k3repro("report", BAD, "-o", tmp_path / "report.html")
    assert code == 0, err
    assert "its memory cannot be planned" in (tmp_path / "report.md").read_text()
    code, _, err = k3repro("cost", "--ttft-ms", "1e9", "--against", "nothing")
    assert (code, BAD in err) == (2, False), err


@pytest.mark.slow
@pytest.mark.parametrize("key", ["model.config.num_hidden_layers", "server.flags.pp-size"])
def test_a_huge_stored_count_does_not_hang_the_report(k3repro, bad, key):
    spoil(bad, {f"recipe.{key}": 2**31})
    code, _, err = k3repro("report", BAD)
    assert code == 0, err


def test_a_report_names_the_run_that_it_leaves_out(bad, home, tmp_path, monkeypatch):
    real = contents.setting
    monkeypatch.setattr(contents, "setting", lambda run: 1 / 0 if run.run_id == BAD else real(run))
    subject = Subject([bad.read()], [], price_lists(home)[DEFAULT])
    summary = write_report(subject, tmp_path / "report.html", named=False)
    assert f"Run {BAD} is LEFT OUT" in summary.read_text()


def test_a_failure_that_is_no_run_s_blames_none(k3repro, bad, monkeypatch):
    monkeypatch.setattr(pricing, "published_offers", lambda _: 1 / 0)
    code, _, err = k3repro("cost")
    assert (code, "unexpected ZeroDivisionError" in err, BAD in err) == (3, True, False)


def test_what_a_gate_caught_still_opens_whole(home):
    caught = records.cell(repeat=2)
    metrics = caught.metrics.model_copy(update={"output_tok_s": math.nan, "ttft_p50_ms": -4.0})
    cells = (records.cell(), caught.model_copy(update={"metrics": metrics}))
    gates = [
        gate.model_copy(update={"outcome": outcome})
        for gate, outcome in zip(records.run().gates, ("passed", "failed"), strict=True)
    ]
    records.stored(home, status="quarantined", cells=cells, gates=tuple(gates))
    assert refresh_warehouse(home).damaged == {}
    rows = query(
        home, "SELECT isnan(output_tok_s), ttft_p50_ms < 0, trusted FROM cells ORDER BY repeat"
    ).rows
    assert rows == [(False, False, True), (True, True, False)]


def test_folders_that_are_no_runs_stop_nothing(k3repro, home):
    records.stored(home, "good")
    os.mkdir(os.fsencode(home / "runs") + b"/caf\xe9")  # noqa: PTH102
    records.stored(home, "deep").record_path.write_text("[" * 100_000)
    assert len(refresh_warehouse(home).damaged) == 2
    os.rmdir(os.fsencode(home / "runs") + b"/caf\xe9")  # noqa: PTH106
    assert k3repro(
        "query",
        "SELECT run_id FROM runs UNION ALL SELECT run_id FROM damaged_runs",
        "--format",
        "csv",
    )[1].split() == ["run_id", "good", "deep"]


@pytest.mark.slow
def test_a_killed_run_that_cannot_be_gated_stops_nothing(k3repro, home):
    records.stored(home, "good")
    killed = records.stored(home, "killed", sealed=False, status="running")
    record = json.loads(killed.record_path.read_text())
    record["recipe"]["workloads"] = {"other": record["recipe"]["workloads"]["sweep"]}
    killed.record_path.write_text(json.dumps(record))
    code, out, err = k3repro("list")
    assert (code, "good" in out, "Run killed cannot be closed" in err) == (0, True, True)


@pytest.fixture
def imported_bundle(k3repro, tmp_path, home):
    """Of another tool's results, which have no raw records to hold a value to."""
    (tmp_path / "bench.jsonl").write_text(json.dumps(SGLANG))
    assert (
        k3repro(
            "import", "bench.jsonl", "--model", "kimi-k3", "--accelerator", "B300", "--gpus", "8"
        )[0]
        == 0
    )
    assert k3repro("export", "latest", "-o", "good.zip")[0] == 0
    shutil.rmtree(home)
    return files_of(tmp_path / "good.zip")


@pytest.mark.slow
def test_an_impossible_value_is_named_by_verify_and_refused_by_import(
    k3repro, imported_bundle, home, tmp_path
):
    cases = {
        "started_at": "2026-01-03T03:04:05",
        "finished_at": "0001-01-01T00:00:00+09:00",
        "machine.gpu_count": -8,
        "cells.0.metrics.output_tok_s": 5e-324,
        "cells.0.metrics.ttft_p50_ms": "NaN",
        "cells.0.metrics.tpot_mean_ms": -1,
        "cells.0.power.power_w": "Infinity",
    }
    future = (records.NOW + timedelta(days=365 * 500)).isoformat()
    assert k3repro("verify", "good.zip")[0] == 0
    for key, value, said in [
        *((k, v, f"{k} is ") for k, v in cases.items()),
        ("started_at", future, "future"),
        ("cells.0.server.running_max", 2**40, "cannot be stored"),
    ]:
        record = changed(imported_bundle["run.json"], {key: value}).encode()
        path = rezip(tmp_path / "bad.zip", imported_bundle | {"run.json": record})
        code, out, _ = k3repro("verify", path)
        assert (code, said in out) == (1, True), out
        code, _, err = k3repro("import", path)
        assert (code, said in err) == (2, True), err
    assert list((home / "runs").iterdir()) == []


def test_export_latest_is_never_a_stranger_s_run(k3repro, home):
    records.stored(home, "zzz", shared=True, started_at=records.NOW + timedelta(days=1))
    assert k3repro("export", "latest")[0] == 2
    mine = records.stored(home)
    assert json.loads(k3repro("export", "latest", "--json")[1])["run_id"] == mine.run_id


def leaves(value, path=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    if path:
        yield path, value
    for key, child in children:
        yield from leaves(child, (*path, key))


def mutations(record, generator):
    """Each of the type that its place has, so that most get past the record's own validation."""
    numbers = [0, -1, 2**31, 2**70, 10**400, 5e-324, 1e-11, 1e14, 1e308, "NaN", "-Infinity", None]
    texts = ["", "other", "\0", "a/../b", "2026-01-03T03:04:05", "9999-12-31T23:59:59-12:00", None]
    places = list(leaves(record))
    while True:
        path, old = generator.choice(places)
        if isinstance(old, bool):
            yield {path: not old}
        elif isinstance(old, dict | list):
            yield {path: generator.choice([type(old)(), None])}
        else:
            yield {path: generator.choice(texts if isinstance(old, str) else numbers)}


@pytest.mark.slow
def test_no_mutation_of_a_stored_record_breaks_a_command(k3repro, bad, home):
    honest, left = bad.record_path.read_text(), 5
    for changes in mutations(json.loads(honest), random.Random(13)):
        try:
            type(records.run()).model_validate_json(changed(honest, changes))
        except ValueError:
            continue
        bad.record_path.write_text(honest)
        spoil(bad, changes)
        for arguments in (["verdict"], ["cost"], ["report"]):
            code, _, err = k3repro(*arguments)
            assert code == 0, (changes, arguments, err)
        assert (GOOD,) in query(home, "SELECT run_id FROM runs").rows
        if not (left := left - 1):
            break
