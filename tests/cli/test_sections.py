import click
from click.testing import CliRunner

from k3repro.cli.main import cli
from k3repro.cli.sections import SECTIONS


def test_every_command_is_in_one_section():
    assert sorted(name for names in SECTIONS.values() for name in names) == sorted(cli.commands)


def test_help_lists_commands_by_task_and_cuts_no_summary_short():
    shown = CliRunner().invoke(cli, ["--help"]).output
    sharing = shown.split("Share:\n")[1].split("\n\n")[0]
    assert [line.split()[0] for line in sharing.splitlines()] == ["export", "verify", "import"]
    assert "..." not in shown.split("Options:")[1]
    assert "Other commands" not in shown


def test_a_command_that_a_program_adds_is_listed(monkeypatch):
    monkeypatch.setitem(cli.commands, "mine", click.Command("mine", help="Do my thing."))
    assert "Other commands:\n  mine " in CliRunner().invoke(cli, ["--help"]).output
