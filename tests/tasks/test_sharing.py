import getpass
import json
import shlex
import shutil
import socket
import stat
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner

from k3repro.analysis.bundles import archive
from k3repro.analysis.bundles.command import repeat_command
from k3repro.analysis.bundles.pinned_recipe import repeatable_recipe, to_supply
from k3repro.analysis.bundles.scrubbing import Scrubber
from k3repro.cli import sharing as commands
from k3repro.core.check_records import AnswerRecord
from k3repro.core.errors import BadInput
from k3repro.core.identity import differences, recipe_parts
from k3repro.environments.loading.loader import load_recipe
from k3repro.expectations import runner
from k3repro.tasks.accuracy.verdicts import accuracy_verdict
from k3repro.tasks.run.order import read_order
from k3repro.tasks.share.bundles import export_run, import_bundle, verify_bundle
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse.folder import RunFolder, run_folders
from k3repro.warehouse.query import query
from tests.doubles import records
from tests.doubles.whole_runs import (
    CELL,
    RUN_ID,
    close,
    edit_column,
    edit_record,
    files_of,
    measure,
    open_run,
    parquet,
    rezip,
    table_of,
)

pytestmark = pytest.mark.slow


def exported(folder, path):
    export_run(folder, path)
    return path


@pytest.fixture(scope="module", autouse=True)
def _gates_run_once_on_the_same_frames():
    """They take most of a second, and most bundles here share their cells."""
    run_gates, seen = runner.run_gates, {}

    def on(subject):
        frames = {name: frame.to_dict() for name, frame in subject.frames.items()}
        if (key := str(vars(subject) | {"frames": frames})) not in seen:
            seen[key] = run_gates([subject])
        return seen[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "run_gates", lambda subjects: [g for s in subjects for g in on(s)])
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return close(measure(open_run(tmp_path_factory.mktemp("amber"), "team=Amber")))


@pytest.fixture(scope="module")
def bundle(original, tmp_path_factory):
    return exported(original, tmp_path_factory.mktemp("out") / "amber.zip")


def test_two_homes_exchange_bundles_and_one_query_compares_them(original, bundle, home, tmp_path):
    other = tmp_path / "other"
    shutil.copytree(original.path, other / "runs" / RUN_ID)
    own = close(measure(open_run(home, "team=Blue", run_id="20260102-030405-bbbbbb")))
    assert import_bundle(home, bundle).outcome == "added"
    assert import_bundle(other, exported(own, tmp_path / "blue.zip")).outcome == "added"
    assert [import_bundle(one, bundle).outcome for one in (home, other)] == ["present"] * 2
    sql = (
        "SELECT list(team ORDER BY team), avg(output_tok_s) FROM cells JOIN runs USING (run_id) "
        "WHERE trusted AND origin = 'measured' GROUP BY fingerprint"
    )
    for one in (home, other):
        refresh_warehouse(one)
        assert query(one, sql).rows == [(["Amber", "Blue"], 4)]
    theirs = RunFolder(home / "runs" / RUN_ID)
    for folder in (original, theirs):
        assert exported(folder, tmp_path / "again.zip").read_bytes() == bundle.read_bytes()
    again = load_recipe(str(theirs.path / "recipe.yaml"))
    assert recipe_parts(again, records.MACHINE) == recipe_parts(own.read().recipe, records.MACHINE)
    assert Path(again.environment.lock).read_text() == "sglang==0.5.23\ntorch==2.13.0\n"


def test_an_edited_metric_fails_the_command_with_or_without_new_hashes(bundle, tmp_path):
    files = edit_record(files_of(bundle), {"cells.0.metrics.output_tok_s": 952.0})
    hashes = json.loads(files["bundle.json"])["sha256"]
    for index, said in (({}, "output_tok_s is given as 952.0"), ({"sha256": hashes}, "its hash")):
        path = rezip(tmp_path / "edited.zip", files, **index)
        done = CliRunner().invoke(commands.verify, [str(path), "--json"], standalone_mode=False)
        assert done.return_value == 1
        assert said in json.loads(done.stdout)["problems"][0]


def test_every_kind_of_edit_is_named(bundle, tmp_path):
    edits = {
        "cells.0.metrics.stream_tok_s": (None, "stream_tok_s is given as None"),
        "cells.0.power.power_w": (200.0, "power_w is given as 200.0"),
        "cells.0.excluded_by": ("a whim", 'given as "a whim", but the records give "trusted"'),
        "checks.0.mean_kl": (0.0, "mean_kl is given as 0.0"),
        "checks.0.limit": (9.0, "wider than the recipe allows"),
        "checks.1.outcome": ("skipped", "outcome is given as skipped"),
        "gates.0.outcome": ("skipped", "works out as passed"),
        "status": ("quarantined", "status is given as quarantined"),
        "machine.gpu_count": (2, "gpu_count is given as 2"),
        "recipe.seed": (5, "seed: 0 -> 5"),
    }
    files = edit_record(files_of(bundle), {key: value for key, (value, _) in edits.items()})
    columns = {"ttft_ms": 1.0, "ok": False, "output_tokens": 9, "run_id": "x", "concurrency": 64}
    for column, value in columns.items():
        files = edit_column(files, CELL, column, value)
    problems = "\n".join(verify_bundle(rezip(tmp_path / "edited.zip", files)).problems)
    expected = [said for _, said in edits.values()] + [f"its column {name} " for name in columns]
    assert [said for said in [*expected, "recipe.yaml is not"] if said not in problems] == []


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"checks.0.observed": 1e-6}, "observed is given as 1e-06"),
        ({"checks.0.limit": 1e-6}, "passed is wrong"),
        ({"checks.0.outcome": "failed"}, "failed is wrong"),
        ({"identity.series": "0"}, "series is given as 0"),
        ({"shared": False}, "not that of a closed run"),
        ({"origin": "imported"}, "no part of its run"),
        ({"cells.0.key.arm": "../x"}, "no plain name"),
        ({"checks.0.concurrency": 2**40}, "cannot be stored"),
    ],
)
def test_an_edited_bundle_is_not_imported(bundle, home, tmp_path, changes, said):
    path = rezip(tmp_path / "edited.zip", edit_record(files_of(bundle), changes))
    with pytest.raises(BadInput, match=said):
        import_bundle(home, path)
    assert list((home / "runs").iterdir()) == []


def test_nothing_private_is_anywhere_in_a_bundle(home, tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "exporter7")
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop9")
    text = (
        "/home/quilla/My x.py, by quilla and exporter7 on laptop9 and rack-b2; 10.1.2.3:80, fd00::17, "
        "http://u:hunter22@gateway4:30000/x?sig=zzz9 Bearer abc123def HF_TOKEN=tok55 db.acme.corp"
    )
    private = ("quilla", "exporter7", "laptop9", "rack-b2", "10.1.2.3", "fd00", "hunter22")
    private += ("gateway4", "zzz9", "abc123def", "tok55", "acme", str(tmp_path), "/home/")
    (tmp_path / "my weights").mkdir()
    run = open_run(
        home,
        f"model.path={tmp_path / 'my weights'}",
        "server.endpoint=http://gateway4:30000",
        "server.env.CACHE=/home/quilla/cache",
        "environment.jit_paths=[/home/quilla/.aiter]",
    )
    launch = run.add_launch("baseline", ["x", "--api-key", "hunter22", text], {"PATH": text})
    run.set_server_info(launch, 1.0, {"args": [{"note": text}]})
    answers = [AnswerRecord(n, "4", "4", True, text=text) for n in range(20)]
    run.add_check(accuracy_verdict(answers, 0.5, "baseline", 1), answers)
    run.record = run.record.model_copy(update={"error": text})
    run.folder.progress_log.parent.mkdir()
    run.folder.progress_log.write_text(f"Reading what is in cpu on rack-b2\n{text}")
    path = exported(close(measure(run, error=text), "failed"), tmp_path / "out.zip")
    for name, data in files_of(path).items():
        seen = str(table_of(data).to_pylist()) if name.endswith(".parquet") else data.decode()
        assert [word for word in private if word in seen] == [], name
    found = verify_bundle(path)
    assert found.problems == []
    assert to_supply(found.run) == ["model.path", "server.env.CACHE", "server.endpoint"]
    assert not any(word in repeat_command(run.record) for word in private)


def test_scrubbing_leaves_what_is_the_same_for_everyone():
    text = "/dev/kfd /v1/models 127.0.0.1:80 a/b 0.5.23 12:30:45 x.py:1234 std::abs tok/s mi355x"
    assert Scrubber([text, "host='mi355x'"], ["MI355X"]).text(text) == text


def test_a_resumed_run_replaces_its_earlier_stage_and_never_resumes_here(bundle, home, tmp_path):
    run = measure(open_run(tmp_path / "theirs", "workloads.sweep.repeats=2"))
    early = exported(close(run, "interrupted"), tmp_path / "early.zip")
    late = exported(close(measure(run, repeat=2)), tmp_path / "late.zip")
    assert import_bundle(home, early).outcome == "added"
    with pytest.raises(BadInput, match="never resumed here"):
        read_order(None, [], resume=RUN_ID)
    # As a kill between the two renames leaves it.
    (home / "runs" / ".importing" / "replaced").mkdir(parents=True)
    (home / "runs" / ".importing" / "runs" / RUN_ID).mkdir(parents=True)
    (home / "runs" / RUN_ID).rename(home / "runs" / ".importing" / "replaced" / RUN_ID)
    assert [import_bundle(home, one).outcome for one in (late, early)] == ["replaced", "present"]
    with pytest.raises(BadInput, match="another run with the id"):
        import_bundle(home, bundle)
    assert [path.name for path in (home / "runs").iterdir()] == [RUN_ID]
    assert len(run_folders(home)[0].read().cells) == 2


def _link():
    member = zipfile.ZipInfo("reference.json")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("member", "said"),
    [
        ("../out", "no plain name"),
        ("/out", "no plain name"),
        ("a\\b", "no plain name"),
        (_link(), "a link"),
        ("run.json", "twice"),
        ("run.json/x", "both a file and a folder"),
    ],
)
def test_a_bad_member_is_refused(bundle, home, tmp_path, member, said):
    path = Path(shutil.copy(bundle, tmp_path))
    with zipfile.ZipFile(path, "a") as opened:
        opened.writestr(member, "x")
    with pytest.raises(BadInput, match=said):
        import_bundle(home, path)
    assert list((home / "runs").iterdir()) == []


def test_other_bad_archives_are_refused(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "LARGEST_FILE_BYTES", 2**20)
    monkeypatch.setattr(archive, "MOST_FILES", 20)
    files = files_of(bundle)
    long_text, zeros = pa.table({"x": ["y" * 2000] * 2000}), pa.table({"x": [[0] * 200_000]})
    cases = [
        ({"start.sh": b""}, {}, "no part of its run"),
        ({}, {"run_id": "../x"}, "run id is no plain name"),
        ({}, {"run_id": "other"}, "must have that name"),
        ({}, {"format_version": 2}, "needs a newer k3repro"),
        ({f"f{n}": b"" for n in range(20)}, {}, "more than 20 files"),
        ({"run.json": bytes(2**21)}, {}, "more than 1 MiB"),
        ({CELL: parquet(long_text)}, {}, "more than 1 MiB"),
        ({CELL: parquet(zeros)}, {}, "more than 1 MiB"),
        ({CELL: b"PAR1"}, {}, "not Parquet"),
    ]
    for more, index, said in cases:
        with pytest.raises(BadInput, match=said):
            verify_bundle(rezip(tmp_path / "bad.zip", files | more, **index))
    (tmp_path / "cut.zip").write_bytes(bundle.read_bytes()[:-100])
    with pytest.raises(BadInput, match="not a whole bundle"):
        verify_bundle(tmp_path / "cut.zip")


def test_a_failed_export_leaves_the_earlier_file(original, tmp_path):
    folder = RunFolder(Path(shutil.copytree(original.path, tmp_path / "runs" / RUN_ID)))
    folder.reference_path.write_text("{")
    (out := tmp_path / "out.zip").write_text("earlier")
    with pytest.raises(BadInput, match="reference"):
        export_run(folder, out)
    folder.manifest_path.unlink()
    with pytest.raises(BadInput, match="still running"):
        export_run(folder, out)
    assert out.read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


def _run_of(name, *overrides):
    return records.run(recipe=load_recipe(name, overrides), engine=None, cells=())


@pytest.mark.parametrize("name", ["wafer-mi355x", "wafer-b200"])
def test_a_shipped_recipe_comes_back_whole(name, tmp_path):
    run = _run_of(name)
    (tmp_path / "recipe.yaml").write_text(repeatable_recipe(run))
    again = load_recipe(str(tmp_path / "recipe.yaml"))
    changes = differences(run.recipe.model_dump(mode="json"), again.model_dump(mode="json"))
    assert [change for change in changes if "sources." not in change] == []
    assert again.arm_order == run.recipe.arm_order
    assert repeat_command(run) == f"k3repro run {name}"


def test_the_command_holds_only_what_was_changed():
    changes = ["include=soak", "seed=3", 'server.env.NOTE="a b; c"']
    run = _run_of("wafer-mi355x", *changes, "team=Amber")
    assert shlex.split(repeat_command(run))[4::2] == changes
    assert repeat_command(_run_of("wafer-b300", "name=mine")) == "k3repro run recipe.yaml"
