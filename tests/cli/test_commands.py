import csv
import io
import json
import subprocess
import sys

import pytest

from k3repro.analysis.summary import as_markdown, summarise
from k3repro.cli.main import main
from k3repro.core.progress import log
from tests.doubles import records


@pytest.fixture
def k3repro(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit code, output and errors."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(log, "propagate", True)

    def run(*arguments):
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(sys, "argv", ["k3repro", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_help_imports_nothing_heavy():
    argv = [sys.executable, "-X", "importtime", "-m", "k3repro", "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"prefect", "pandas", "duckdb", "pydantic", "numpy", "rich"}


def test_bad_input_is_one_line_and_starts_nothing(k3repro, home):
    code, out, err = k3repro("run", "--set", "sed=1")
    assert (code, out) == (2, "")
    assert err == 'error: --set sed: unknown key "sed"; did you mean "seed"?\n'
    assert not home.exists()


def test_an_error_is_json_too(k3repro):
    code, out, _ = k3repro("show", "latest", "--json")
    assert code == json.loads(out)["exit_code"] == 2


def test_an_unusable_home_is_named(k3repro, home, toy):
    home.write_text("a file")
    code, _, err = k3repro("run", toy)
    assert code == 3
    assert f"{home} cannot be created" in err


def test_list(k3repro, home):
    assert "No runs yet" in k3repro("list")[1]
    run_id = records.stored(home).run_id
    assert run_id in k3repro("list")[1]
    listed = json.loads(k3repro("list", "--json")[1])
    assert "cpu-smoke" in [recipe["name"] for recipe in listed["recipes"]]
    assert [run["run_id"] for run in listed["runs"]] == [run_id]


def test_show(k3repro, home):
    folder = records.stored(home)
    out = " ".join(k3repro("show", "latest")[1].split())
    assert "baseline sweep random c=1 4.00 ± 0.00 5.00 ± 0.00 400.0 200.0 2 of 2" in out
    assert "logits-prefill passed" in out and "error-rate 2 0 0" in out
    assert f"Stored in {folder.path}" in out
    assert json.loads(k3repro("show", "aaaaaa", "--json")[1])["status"] == "valid"


def test_an_excluded_cell_shows_no_figure(k3repro, home):
    records.stored(home, status="quarantined", checks=(records.check("failed"),))
    out = " ".join(k3repro("show", "latest")[1].split())
    assert "baseline sweep random c=1 0 of 2" in out
    assert "max_logprob_error is 0.5, limit 0.001" in out


def test_users_text_stays_text(k3repro, home):
    team = '=cmd|"[bold]x[/]",\x1b[2J'
    records.stored(home, recipe=records.recipe().model_copy(update={"team": team}))
    sql = "SELECT team, -1.5 AS n, 'nan'::DOUBLE AS x, started_at FROM runs"
    assert json.loads(k3repro("query", sql, "--format", "JSON")[1]) == [
        {"team": team, "n": -1.5, "x": None, "started_at": "2026-01-02T03:04:05"}
    ]
    rows = list(csv.reader(io.StringIO(k3repro("query", sql, "--format", "csv")[1])))
    assert rows[1][:2] == ["'" + team.replace("\x1b", "\\x1b"), "-1.5"]
    assert '=cmd|"[bold]x[/]",\\x1b[2J' in k3repro("query", sql)[1]
    markdown = as_markdown(summarise(records.run(error="<img src=x> [a](b)"), home))
    assert r"\<img src=x\> \[a\](b)" in markdown


def test_a_repeated_column_is_not_lost_in_json(k3repro):
    (row,) = json.loads(k3repro("query", "SELECT 1 AS a, 2 AS a", "--json")[1])
    assert list(row.values()) == [1, 2]


def test_rebuild_names_a_damaged_folder(k3repro, home):
    records.stored(home, "a")
    records.stored(home, "b").record_path.write_text("")
    code, out, err = k3repro("rebuild")
    assert code == 0
    assert "1 stored, 1 damaged" in out
    assert str(home / "runs" / "b") in err
    assert k3repro("show", "b")[0] == 3


def test_unchecked_figures_stand_apart(k3repro, home):
    records.stored(home, checks=(records.check("skipped"),))
    out = " ".join(k3repro("show", "latest")[1].split())
    assert "trusted repeats" not in out
    assert "400.0 200.0" in out.partition("NOT TRUSTED")[2]


@pytest.mark.parametrize("recipe", ["cpu-smoke", "wafer-mi355x", "wafer-b300", "wafer-b200"])
def test_plan(k3repro, home, recipe):
    code, out, _ = k3repro("plan", recipe)
    assert code == 0
    for arm in json.loads(k3repro("plan", recipe, "--json")[1])["arms"]:
        assert all(command in out for command in arm["commands"])
    assert not home.exists()
