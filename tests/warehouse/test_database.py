import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from k3repro.core.errors import BadInput
from k3repro.warehouse import database
from k3repro.warehouse.cell_file import read_cell, read_requests
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from k3repro.warehouse.saved import saved_queries
from tests.doubles import records
from tests.support import BIN, duckdb_client

PROMISED = {
    "runs": "run_id started_at status recipe team model accelerator gpu_count node_count "
    "sglang_version fingerprint origin",
    "cells": "run_id arm workload concurrency repeat requests failed_requests output_tokens_total "
    "output_tok_s ttft_p50_ms ttft_p99_ms tpot_p50_ms accept_length trusted",
    "requests": "run_id arm workload concurrency repeat ok error ttft_ms tpot_ms",
    "checks": "run_id name outcome observed limit",
    "gates": "run_id name outcome observed limit",
    "fixes": "run_id arm name state hash calls",
}


def run_ids(home):
    return [row[0] for row in query(home, "SELECT run_id FROM runs ORDER BY 1").rows]


def test_an_empty_home_has_every_view(home):
    database.update(home)
    for view, columns in PROMISED.items():
        assert set(columns.split()) <= set(query(home, f"FROM {view}").columns)


def test_a_cell_s_file_holds_all_of_it(home):
    path = records.stored(home).cell_paths()[0]
    assert read_requests(path) == [records.request(0), records.request(1)]
    assert read_cell(path).metrics == records.cell().metrics


def test_the_file_stands_alone_in_the_format_of_duckdb_1(tmp_path):
    home = tmp_path / "it's [a] home*"
    records.stored(home, recipe=records.recipe("team=x'); DROP TABLE runs; --"))
    database.update(home)
    shutil.move(database.warehouse_path(home), tmp_path)
    shutil.rmtree(home)
    assert duckdb_client(
        tmp_path,
        "SELECT team, any_value(output_tok_s) AS rate, bool_and(trusted) AS trusted, count(*) AS n "
        "FROM runs JOIN cells USING (run_id) JOIN requests USING (run_id, repeat) GROUP BY 1",
    ) == [{"team": "x'); DROP TABLE runs; --", "rate": 4.0, "trusted": True, "n": 4}]
    (tags,) = duckdb_client(tmp_path, "SELECT tags FROM duckdb_databases() WHERE NOT internal")
    assert "v1.0.0" in str(tags)


def test_updates_follow_the_folders_and_equal_a_rebuild(home):
    records.stored(home, "a")
    records.stored(home, "b", sealed=False, status="running", cells=(records.cell(),))
    gone = records.stored(home, "c")
    database.update(home)
    records.stored(home, "b")
    shutil.rmtree(gone.path)
    database.update(home)
    updated = {view: query(home, f"FROM {view} ORDER BY ALL").rows for view in PROMISED}
    database.update(home, from_scratch=True)
    assert updated == {view: query(home, f"FROM {view} ORDER BY ALL").rows for view in PROMISED}
    assert (run_ids(home), len(updated["requests"])) == (["a", "b"], 8)


def test_concurrent_writers_lose_no_run(home):
    def store(run_id):
        records.stored(home, run_id)
        database.update(home)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store, "abcd"))
    assert run_ids(home) == list("abcd")


def test_a_client_that_holds_the_file_for_writing_blocks_nothing(home):
    records.stored(home, "a")
    database.update(home)
    path = database.warehouse_path(home)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "duckdb", "-csv", "-noheader", path], **pipes) as client:
        print("CREATE TABLE mine AS SELECT 1; SELECT 'open';", file=client.stdin, flush=True)
        assert client.stdout.readline() == "open\n"
        with pytest.raises(duckdb.IOException, match="lock"):
            duckdb.connect(path, read_only=True)
        assert run_ids(home) == ["a"]
        records.stored(home, "b")
        database.update(home)
        assert duckdb_client(home, "SELECT count(*) AS n FROM runs") == [{"n": 2}]


def edit_record(folder, **changes):
    folder.record_path.write_text(json.dumps(json.loads(folder.record_path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: folder.record_path.write_text('{"format_ver'), "not the JSON"),
        (lambda folder: folder.record_path.unlink(), "run.json: No such file"),
        (lambda folder: folder.manifest_path.write_text("[]"), "not the JSON"),
        (lambda folder: folder.cell_paths()[0].write_bytes(b"PAR1"), "r1.parquet does not match"),
        (lambda folder: folder.cell_paths()[0].unlink(), "r1.parquet: No such file"),
        (lambda folder: edit_record(folder, status="failed"), "run.json does not match"),
        (lambda folder: edit_record(folder, cells=7), "no usable cells"),
        (lambda folder: edit_record(folder, format_version=99), "needs a newer k3repro"),
        (lambda folder: edit_record(folder, run_id="a"), "it holds the run a"),
    ],
)
def test_a_damaged_folder_is_named_and_costs_no_other_run(home, tmp_path, damage, cause):
    folders = [records.stored(home, run_id) for run_id in "abc"]
    backup = shutil.copytree(folders[1].path, tmp_path / "backup")
    damage(folders[1])
    contents = database.update(home, from_scratch=True)
    assert run_ids(home) == ["a", "c"]
    assert cause in contents.damaged["b"]
    assert str(folders[1].path) in query(home, "SELECT reason FROM damaged_runs").rows[0][0]

    shutil.copytree(backup, folders[1].path, dirs_exist_ok=True)
    assert database.update(home).damaged == {}
    assert run_ids(home) == ["a", "b", "c"]


def test_a_damaged_warehouse_is_built_again(home):
    records.stored(home, "a")
    database.update(home)
    database.warehouse_path(home).write_text("not a database")
    database.update(home)
    assert run_ids(home) == ["a"]


def test_saved_queries_run_and_leave_out_untrusted_cells(home):
    records.stored(home, "a")
    records.stored(home, "b", status="quarantined", checks=(records.check("failed"),))
    database.update(home)
    results = {name: query(home, name).as_dicts() for name in saved_queries()}
    assert [(row["run_id"], row["repeats"]) for row in results["throughput"]] == [("a", 2)]
    assert [(row["run_id"], row["observed"]) for row in results["failures"]] == [("b", "0.5")]
    assert {row["run_id"]: row["trusted"] for row in results["runs"]} == {"a": 2, "b": 0}


@pytest.mark.parametrize(
    ("sql", "message"),
    [("thruput", 'did you mean "throughput"'), ("FROM nothing", "nothing"), ("DROP VIEW runs", "read-only")],
)  # fmt: skip
def test_a_bad_query(home, sql, message):
    database.update(home)
    with pytest.raises(BadInput, match=message):
        query(home, sql)


def test_finding_a_run(home):
    for run_id in ("20260101-aa", "20260102-ab"):
        records.stored(home, run_id)
    assert find_run(home, "latest").run_id == find_run(home, "AB").run_id == "20260102-ab"
    for name, message in (("2026", "fits 2 runs"), ("../runs", "there is no run"), ("", "no run")):
        with pytest.raises(BadInput, match=message):
            find_run(home, name)


def test_a_run_reads_alike_with_and_without_its_packs_and_a_changed_pack_is_damage(home):
    folder = records.stored(home)
    database.update(home)
    packed, pack = (
        query(home, "FROM requests ORDER BY ALL").rows,
        folder.path / "packed/requests.parquet",
    )
    pack.write_bytes(pack.read_bytes() + b"x")
    assert (
        "packed/requests.parquet" in database.update(home, from_scratch=True).damaged[folder.run_id]
    )
    pack.unlink()
    assert database.update(home).damaged == {}
    assert query(home, "FROM requests ORDER BY ALL").rows == packed
