"""Control characters in outside text, wherever that text is shown."""

import re

import pytest

from k3repro.analysis.report.contents import compose
from k3repro.analysis.report.markdown import as_markdown
from k3repro.analysis.report.page import as_html
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.summary import as_markdown as summary_as_markdown
from k3repro.analysis.summary import summarise
from k3repro.analysis.table import Table
from k3repro.cli.output import print_result, print_run, print_table
from k3repro.core.errors import BadInput
from k3repro.core.progress import log
from k3repro.environments.loading.price_lists import load_prices
from k3repro.warehouse.query import QueryResult
from tests.doubles import whole_runs
from tests.doubles.credentials import MADE_UP
from tests.support import k3repro

ACTIVE = "\x1b]0;x\x07\x1b[2J\x9b1m\r\u202e\x00"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_query_s_text_is_inert(form, capsys):
    print_result(QueryResult([ACTIVE], [(ACTIVE,), ("\ud800",)]), form, title=ACTIVE)
    shown = capsys.readouterr().out
    assert "[2J" in shown
    assert not CONTROL.search(shown)


@pytest.mark.slow
def test_a_stranger_s_text_is_inert_wherever_a_run_is_shown(home, capsys):
    run = whole_runs.measure(whole_runs.open_run(home))
    recipe = run.recipe.model_copy(update={"team": ACTIVE, "description": ACTIVE})
    machine = run.record.machine.model_copy(update={"accelerator": ACTIVE})
    changes = {"recipe": recipe, "machine": machine, "error": ACTIVE, "shared": True}
    run.record = run.record.model_copy(update=changes)
    folder = whole_runs.close(run, "failed")
    record = folder.read()
    print_run(record, folder.path, as_json=False)
    print_table(Table(ACTIVE, ["a"], [["b"]]))
    report = compose(Subject([record], [], load_prices()))
    summary = summary_as_markdown(summarise(record, folder.path))
    for shown in (capsys.readouterr().out, summary, as_markdown(report), as_html(report)):
        assert "x1b" in shown
        assert not CONTROL.search(shown)


def test_progress_is_inert(progress):
    log.warning("Left out: %s", ACTIVE)
    assert "x1b" in progress[0]
    assert not CONTROL.search(progress[0])


@pytest.mark.slow
@pytest.mark.parametrize("command", [["verify"], ["list"]])
def test_an_error_is_inert_and_holds_no_credential(command):
    said = k3repro(*command, f"\x1b]0;x\x07?sig={MADE_UP}").stderr
    assert "\\x1b]0;x\\x07?sig=[redacted]" in said


def test_prefect_is_given_no_credential_with_an_error():
    assert str(BadInput(f"https://me:{MADE_UP}@example.org")) == "https://[redacted]@example.org"
