"""Signals, pipes and permissions, which only a real process shows."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from k3repro.core.errors import BadInput
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse.query import query
from tests.doubles import k3_runs, records
from tests.support import BIN, ROOT, background, wait_until

pytestmark = pytest.mark.slow

ENDLESS = {
    "a join": "SELECT sum(hash(a.range * b.range)) FROM range(100000000) a, range(100000000) b",
    "one function": "SELECT levenshtein(repeat('ab', 400000), repeat('ba', 400000))",
}


@pytest.mark.parametrize(
    ("kind", "number"), [("a join", signal.SIGINT), ("a join", signal.SIGTERM), ("one function", signal.SIGINT)]
)  # fmt: skip
def test_a_signal_stops_a_long_query(home, tmp_path, kind, number):
    begun, log = tmp_path / "begun.csv", tmp_path / "log"
    with background(
        [BIN / "k3repro", "query", f"COPY (SELECT 1) TO '{begun}'; {ENDLESS[kind]}"], log
    ) as process:
        wait_until(begun.exists, 30)
        cpu = psutil.Process(process.pid).cpu_times
        before = cpu().user
        wait_until(lambda: cpu().user > before + 0.2, 30)
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    assert len(log.read_text().strip().splitlines()) == 1


@pytest.mark.parametrize(
    "arguments", [["show", "latest"], ["query", "runs"], ["query", "runs", "--format", "csv"], ["--help"]], ids=" ".join
)  # fmt: skip
def test_a_closed_pipe_ends_a_command_quietly(home, arguments):
    records.stored(home)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BIN / "k3repro", *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


def test_a_query_may_copy_to_a_file_and_cannot_change_a_table(home, tmp_path):
    run_id = records.stored(home).run_id
    refresh_warehouse(home)
    query(home, f"COPY (SELECT run_id FROM runs) TO '{tmp_path}/runs.csv'")
    assert (tmp_path / "runs.csv").read_text().split() == ["run_id", run_id]
    with pytest.raises(BadInput, match="read-only"):
        query(home, "DELETE FROM store.runs")


# Root ignores permissions only by these capabilities.
BOUND_BY_PERMISSIONS = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
)
EACH_COMMAND = """
import json, os, sys
from k3repro.cli.main import main
assert not os.access(os.environ["K3REPRO_HOME"], os.W_OK)
for arguments in json.loads(sys.argv[1]):
    sys.argv = ["k3repro", *arguments]
    try:
        main()
    except SystemExit as stop:
        assert stop.code == 0, arguments
"""


@pytest.mark.skipif(os.getuid() == 0 and not shutil.which("setpriv"), reason="root needs setpriv")
@pytest.mark.parametrize("warehouse", ["none", "stale", "current"])
def test_a_read_only_home_can_be_read(home, tmp_path, warehouse):
    older = records.stored(home, "older")
    locked_out = records.stored(home, "locked-out")
    if warehouse == "stale":
        refresh_warehouse(home)
    run = k3_runs.k3_run(day=1)
    k3_runs.store(home, run)
    if warehouse == "current":
        refresh_warehouse(home)
    commands = [["verdict"], ["cost"], ["list"]]
    if warehouse == "none":
        commands += [
            ["report"],
            ["show", "latest"],
            ["compare", older.run_id, "latest"],
            ["export", "older"],
            ["query", "runs"],
        ]
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    locked_out.path.chmod(0)
    try:
        argv = [*BOUND_BY_PERMISSIONS, sys.executable, "-c", EACH_COMMAND, json.dumps(commands)]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+rwX", home], check=True)
    assert done.returncode == 0, done.stderr
    assert f"From runs: {run.run_id}" in done.stdout
    assert "locked-out cannot be used: run.json: Permission denied" in done.stderr
    assert "could not be updated" not in done.stderr


def test_a_test_can_hang_up_on_its_child_under_nohup(tmp_path):
    script = (
        "import pathlib, signal, sys; from tests.support import background\n"
        "with background(['sleep', 60], pathlib.Path(sys.argv[1])) as child:\n"
        "    child.send_signal(signal.SIGHUP); print(child.wait(10))"
    )
    argv = ["nohup", sys.executable, "-c", script, tmp_path / "log"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.stdout.strip() == str(-signal.SIGHUP), done.stderr
