"""A matrix is read as people save it, and a bad one is refused with its file and line."""

import pytest

from k3repro.core.errors import BadInput
from k3repro.environments.loading.matrices import load_matrix
from k3repro.environments.loading.tree import parse_file
from k3repro.flows.support.schedule import check_matrix
from k3repro.tasks.nightly.night import plan_night
from tests.project.examples import example
from tests.support import ROOT

GOOD = "entries:\n  good:\n    recipe: cpu-smoke\n"


def write(tmp_path, text, encoding="utf-8"):
    (tmp_path / "m.yaml").write_bytes(text.encode(encoding))
    return str(tmp_path / "m.yaml")


def test_the_shipped_matrices(tmp_path):
    assert check_matrix(load_matrix()) == []
    assert check_matrix(load_matrix("cpu", str(tmp_path))) == ["cpu"]
    assert check_matrix(load_matrix("wafer", str(tmp_path))) == ["b200", "b300", "mi355x"]
    with pytest.raises(BadInput, match="needs a way back"):
        check_matrix(load_matrix("wafer"))


def test_prefect_yaml_keeps_the_default_matrix_s_schedule():
    (deployment,) = parse_file(ROOT / "prefect.yaml").plain()["deployments"]
    matrix = load_matrix(deployment["parameters"]["matrix"])
    assert deployment["schedules"] == [{"cron": matrix.file.cron, "timezone": matrix.timezone}]


def test_the_guide_s_matrix(tmp_path):
    text = example("yaml", "mi355x-latest:")
    assert check_matrix(load_matrix(write(tmp_path, text))) == ["lab-cpu", "mi355x"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cron: every night\n" + GOOD, "m.yaml:1: cron: expected minute"),
        ("timezone: Europe/Berlim\n" + GOOD, 'm.yaml:1: timezone: .*did you mean "Europe/Berlin"'),
        ("notify: {block: team}\n" + GOOD, "m.yaml:1: notify.block: expected a block's slug"),
        ("notify: {block: a/b, on: [slow]}\n" + GOOD, "m.yaml:1: notify.on.0: expected"),
        ("worker_wait: soon\n" + GOOD, "m.yaml:1: worker_wait: expected a time"),
        (
            "exchange: oci://bucket/runs\n" + GOOD,
            "m.yaml:1: exchange: oci:// needs a driver.*ocifs",
        ),
        ("exchange: memory://runs\n" + GOOD, "m.yaml:1: exchange: bundles cannot come back"),
        ("exchange: s3://me:hunter2@bucket\n" + GOOD, "m.yaml:1: exchange: the URL holds a user"),
        ("entries: {}\n", "m.yaml:1: entries: expected at least 1"),
        ("entries:\n  ../up: {recipe: cpu-smoke}\n", "m.yaml:2: .*a name has up to 64"),
        ("entries:\n  bare: cpu-smoke\n", "m.yaml:2: entries.bare: expected lines"),
        (
            GOOD.replace("smoke", "smok"),
            'm.yaml:3: entries.good.recipe: .*did you mean "cpu-smoke"',
        ),
        (GOOD + "    environment: none\n", "m.yaml:4: entries.good.environment: .*unknown"),
        (GOOD + "    overrides: [sed=1]\n", 'm.yaml:4: entries.good.overrides: .*mean "seed"'),
        (GOOD + "    watch: [speed]\n", 'm.yaml:4: entries.good.watch: .*no metric "speed"'),
        (GOOD + "    trak: latest\n", 'm.yaml:4: unknown key "trak"; did you mean "track"'),
        (
            GOOD + "    track: latest\n    overrides: [server.endpoint=http://127.0.0.1:1]\n",
            "m.yaml:4: .*cannot change",
        ),
        (GOOD + "    time_limit: 900h\n", "m.yaml:4: entries.good.time_limit: .*up to a week"),
    ],
)
def test_a_bad_matrix(tmp_path, text, expected):
    with pytest.raises(BadInput, match=expected) as refusal:
        check_matrix(load_matrix(write(tmp_path, text)))
    assert "hunter2" not in str(refusal.value)


def test_at_night_a_bad_entry_costs_only_itself(tmp_path):
    night = plan_night(load_matrix(write(tmp_path, GOOD + "  bad: {recipe: 7, track: latest}\n")))
    assert [planned.name for planned in night.planned] == ["good"]
    assert [(one.name, one.entry.track) for one in night.refused] == [("bad", "latest")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_paths_start_from_the_matrix_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_text("extends: cpu-smoke\n")
    text = "timezone: europe/berlin\nexchange: back\n" + GOOD.replace("cpu-smoke", "mine.yaml")
    matrix = load_matrix(write(tmp_path, text.replace("\n", "\r\n"), encoding))
    assert (matrix.timezone, matrix.exchange) == ("Europe/Berlin", str(tmp_path / "back"))
    assert matrix.planned("good").recipe.name == "mine"
