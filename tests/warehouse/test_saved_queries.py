import json

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from k3repro.cli.main import cli
from k3repro.core.errors import BadInput
from k3repro.core.likeness import counted_points
from k3repro.core.reasons import IMPORTED
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse import database
from k3repro.warehouse.load_rows import gain_rows
from k3repro.warehouse.query import query
from k3repro.warehouse.saved import parameters, saved_queries
from tests.doubles import records
from tests.doubles.k3_runs import k3_run, store
from tests.doubles.short_runs import short_run, with_cells
from tests.support import duckdb_client


def times(factor):
    return lambda key: factor


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    """Two teams, two versions, and three faster runs that are unlike, untrusted or imported."""
    home = tmp_path_factory.mktemp("pooled")
    imported = with_cells(short_run(day=-3, speed=times(9)), excluded_by=IMPORTED)
    for run in (
        short_run("mi355x", "team=north"),
        short_run("mi355x", "team=south", day=1, speed=times(0.8)),
        short_run("mi355x", "team=north", day=2, sglang="0.6", speed=times(1.2)),
        short_run("mi355x", "team=west", "workloads.sweep.prompts=text", day=-1, speed=times(2)),
        with_cells(short_run(day=3, speed=times(9)), excluded_by="a gate"),
        imported.model_copy(update={"origin": "imported"}),
    ):
        store(home, run)
    refresh_warehouse(home)
    return home


def tuned(home, name, **given):
    return [row for row in query(home, name, given).as_dicts() if row["arm"] == "tuned"]


def test_best_by_hardware(pooled):
    best = [(r["prompts"], r["output_tok_s"] / 952) for r in tuned(pooled, "best-by-hardware")]
    assert dict(best) == pytest.approx({"random": 1.2, "text": 2}, rel=0.02)
    origins = [row["origin"] for row in tuned(pooled, "best_by_hardware", imported="true")]
    assert origins == ["measured", "measured", "imported"]


def test_across_versions_stays_within_a_series(pooled):
    rows = tuned(pooled, "across_versions")
    steps = {(r["prompts"], r["sglang_version"]): r["over_previous"] for r in rows}
    expected = {("random", "0.5.23"): None, ("random", "0.6"): 1.2 / 0.8, ("text", "0.5.23"): None}
    assert steps == pytest.approx(expected)
    assert tuned(pooled, "across_versions", of_recipe="another") == []


def test_team_spread_stays_within_a_fingerprint(pooled):
    rows = tuned(pooled, "team_spread")
    assert [row["team"] for row in rows] == ["north", "south"]
    assert rows[0]["spread"] == pytest.approx(0.2 / 0.9)


def test_the_frontier_drops_a_beaten_load(home):
    store(home, short_run(speed=lambda key: 0.1 if key.concurrency == 8 else 1))
    refresh_warehouse(home)
    assert [row["concurrency"] for row in tuned(home, "frontier")] == [1, 64]


def test_a_gain_names_what_else_differs(pooled):
    rows = tuned(pooled, "fix_gains")
    gains = [row for row in rows if (row["load"], row["metric"]) == ("peak", "output_tok_s")]
    assert len(gains) == 3  # Each team's newest run.
    gain = gains[0]
    assert gain["low"] < gain["gain"] == gain["with_fix"] / gain["without_fix"] < gain["high"]
    assert (gain["fixes"], gain["without_arm"]) == ("mla-head-pad + top-k-renorm", "baseline")
    assert "speculative-algorithm" in gain["other_changes"]


def test_a_fix_alone_has_a_gain_only_if_it_ran():
    run = k3_run("mi355x-ablation", "workloads.sweep-text=null")
    rows = gain_rows(run, counted_points(run))
    assert {row["other_changes"] for row in rows if row["fixes"] == "mla-head-pad"} == {None}
    fixes = tuple(fix.model_copy(update={"state": "failed"}) for fix in run.fixes)
    assert list(gain_rows(run.model_copy(update={"fixes": fixes}), counted_points(run))) == []


def test_parameters_on_the_command_line(pooled, monkeypatch):
    monkeypatch.setenv("K3REPRO_HOME", str(pooled))

    def printed(*words):
        done = CliRunner().invoke(cli, ["query", *words, "--json"], catch_exceptions=False)
        return json.loads(done.stdout)

    assert {r["concurrency"] for r in printed("cost_at_slo", "--param", "max_ttft_ms=99")} == {1}
    assert printed("SELECT $x AS x", "--param", "x='); --") == [{"x": "'); --"}]
    with pytest.raises(BadInput, match='did you mean "max_ttft_ms"'):
        printed("cost_at_slo", "--param", "ttft_ms=99")
    with pytest.raises(BadInput, match="soon"):
        printed("cost_at_slo", "--param", "max_ttft_ms=soon")


def test_no_macro_has_a_with_clause():
    assert [n for n, sql in saved_queries().items() if parameters(sql) and "WITH " in sql] == []


@pytest.mark.slow
def test_the_duckdb_program_gives_the_same_rows(pooled):
    cases = [(name, {}, name) for name, sql in saved_queries().items() if parameters(sql)]
    cases.append(("cost_at_slo", {"max_ttft_ms": "99"}, "cost_at_slo(max_ttft_ms := 99)"))
    for name, given, source in cases:
        rows = query(pooled, name, given).as_dicts()
        assert rows
        assert duckdb_client(pooled, f"FROM {source}") == [pytest.approx(row) for row in rows]


@pytest.mark.parametrize("older", [0, 1])
def test_a_file_that_lacks_later_columns_loads_beside_others(home, older):
    folder = [records.stored(home, run_id) for run_id in ("a", "b")][older]
    for path in folder.cell_paths():
        pq.write_table(pq.ParquetFile(path).read().drop_columns("shared_tokens"), path)
    folder.manifest_path.unlink()
    folder.seal()
    database.update(home)
    assert query(home, "SELECT count(*), count(shared_tokens) FROM requests").rows == [(8, 4)]
