import json
import socket

import pytest
from click.testing import CliRunner

from k3repro.cli.preparing import plan as command

KEYS = {"recipe", "description", "settings", "arms", "one_node_of", "notes", "timing"}


@pytest.fixture
def plan(home, monkeypatch):
    """Its exit code, its output, and the lines that this opens with."""

    def refuse(*arguments):
        raise AssertionError("a plan uses no network")

    monkeypatch.setattr(socket.socket, "connect", refuse)

    def invoke(words):
        result = CliRunner().invoke(
            command, words.split(), standalone_mode=False, catch_exceptions=False
        )
        return result.return_value, result.output, result.output.partition("\n\n")[0].splitlines()

    return invoke


def labelled(lines):
    return dict(line.split(":", 1) for line in lines[1:] if not line.startswith(" "))


@pytest.mark.parametrize(
    "words",
    [
        "cpu-smoke",
        "wafer-mi355x-ablation",
        "wafer-b200 --budget 5h",
        "wafer-mi355x --set include=prefill-to-limit --set arms.tuned.flags.mem-fraction-static=0.9",
        "wafer-b300 --set model.repo=someone/other --budget 2h",
    ],
)
def test_the_answer_is_ten_short_lines_at_most(plan, words):
    code, _, lines = plan(words)
    assert code == 0
    assert len(lines) <= 10
    assert max(map(len, lines)) <= 100
    assert {"Download", "Time", "Assumed"} <= labelled(lines).keys()


def test_the_text_and_the_json_give_one_answer(plan):
    said = labelled(plan("wafer-mi355x --price MI355X=3EUR")[2])
    whole = json.loads(plan("wafer-mi355x --price MI355X=3EUR --json")[1])
    answer, tuned = whole["answer"], whole["arms"][0]["memory"]
    assert whole.keys() == KEYS | {"answer", "additions", "search"}
    assert (answer["can_run"], answer["concerns"]) == (True, [])
    assert answer["download_bytes"] == 1_560_936_091_448 + 4_498_585_858 < answer["disk_bytes"]
    assert answer["cost"] == pytest.approx(3 * 8 * whole["timing"]["hours"])
    assert f"{tuned['cache_tokens']:,}" in said["Memory"]
    assert f"{tuned['free_gib']:.1f} GiB" in said["Reserve"]
    assert f"{answer['cost']:.0f} EUR" in said["Cost"]
    assert "1.57 TB" in said["Download"]


def test_weights_in_a_folder_are_no_download(plan, tmp_path):
    answer = json.loads(plan(f"wafer-b300 --set model.path={tmp_path} --json")[1])["answer"]
    assert answer["download_bytes"] == 4_498_585_858


def test_settings_wait_behind_a_flag_and_additions_do_not(plan):
    short, long = plan("wafer-b300")[1], plan("wafer-b300 --settings")[1]
    assert ("stated by Wafer" in short, "stated by Wafer" in long) == (False, True)
    additions = json.loads(plan("wafer-b300 --json")[1])["additions"]
    table = short.partition("What k3repro adds")[2]
    assert additions
    assert all(added["name"] in table and added["reason"] for added in additions)


@pytest.mark.parametrize(
    "words",
    [
        "wafer-b300 --set hardware=h200",
        "wafer-b200 --set nodes=1 --set server.flags.tp-size=8",
        "wafer-mi355x --set server.env.SGLANG_AITER_K3_OPT=0",
    ],
)
def test_a_recipe_that_cannot_run_says_so_first_and_quotes_nothing(plan, words):
    code, text, lines = plan(words)
    assert code == 2
    assert "cannot run" in lines[0]
    assert labelled(lines).keys() == {"Memory", "Remedy"}
    assert "USD" not in text and "Time" not in text
    code, text, _ = plan(f"{words} --json")
    whole = json.loads(text)
    assert code == 2
    assert whole.keys() > KEYS
    assert [whole["answer"][key] for key in ("can_run", "hours", "cost")] == [False, None, None]
    assert whole["timing"] is None


def test_another_gpu_is_not_planned_with_wafers_words_or_speeds(plan):
    code, text, lines = plan("wafer-mi355x --set hardware=mi350x --settings --budget 5h")
    assert code == 0
    assert "Wafer" not in text
    assert labelled(lines)["Time"].strip().startswith("unknown")
