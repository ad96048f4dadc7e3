"""A run under way: what it shows, and that it does without Prefect's server."""

import json
import os
import signal
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from k3repro.flows.reproduce import reproduce
from k3repro.flows.support.prefect_api import call_regardless
from k3repro.warehouse.folder import find_run
from tests.support import BIN, background, k3repro, sets, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.ci]

SECOND = "workloads.second={input_tokens: 24, output_tokens: 4, concurrency: 1, warmup_tokens: 0}"


@contextmanager
def held_at_its_second_cell(toy, *overrides):
    hold, log = toy.with_name("hold"), toy.with_name("run.log")
    hold.touch()
    settings = sets(SECOND, "server.flags.hold-input-tokens=24", *overrides)
    with background([BIN / "k3repro", "run", toy, *settings], log) as process:
        wait_until(hold.with_suffix(".reached").exists)
        yield process
        hold.unlink()
        process.wait(90)  # Prefect alone would wait for seven minutes.


def prefect_server_under(pid):
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "--factory" in child.cmdline() and not child.children():  # Its keeper has one.
                return child
    raise AssertionError("there is no Prefect server")


def assert_one_warning_and_the_summary(toy, status):
    lines = toy.with_name("run.log").read_text().splitlines()
    about_prefect = [line for line in lines if "refect" in line and "Starting" not in line]
    assert len(about_prefect) == 1 and "The run goes on without it" in about_prefect[0]
    assert not [line for line in lines if "Traceback" in line or "Error logging" in line]
    assert [line for line in lines if line.startswith("Run ") and f": {status}" in line]


def test_a_run_outlives_its_private_server(toy, home):
    with held_at_its_second_cell(toy) as process:
        shown = " ".join(k3repro("show", "latest").stdout.split())
        progress = json.loads(k3repro("show", "latest", "--json").stdout)["progress"]
        prefect_server_under(process.pid).kill()
    assert process.returncode == 0
    assert_one_warning_and_the_summary(toy, "valid")

    assert "Stage: Sending one request of 24 in and 4 out Progress: cell 2 of 2, about" in shown
    assert "Provisional figures" in shown and "spent" not in shown
    folder = find_run(home, "latest")
    first = folder.read().cells[0].metrics.output_tok_s
    assert [one["output_tok_s"] for one in progress["provisional"]] == [first]
    assert (progress["cells_done"], progress["cells_expected"], progress["spent"]) == (1, 2, None)
    assert "Progress: cell 2 of 2, about" in toy.with_name("run.log").read_text()
    assert not list(folder.path.glob(".progress*"))


def test_a_run_outlives_the_user_s_server_when_that_hangs(toy, prefect_api):
    def artifact():
        url = f"{os.environ['PREFECT_API_URL']}/artifacts/k3repro-progress/latest"
        return httpx.get(url, trust_env=False).json()

    server = prefect_server_under(os.getpid())
    try:
        with held_at_its_second_cell(toy, "arms.baseline.flags.fault=half") as process:
            wait_until(lambda: artifact().get("data") == 50)
            description = artifact()["description"]
            server.send_signal(signal.SIGSTOP)
    finally:
        server.send_signal(signal.SIGCONT)
    assert process.returncode == 1
    assert_one_warning_and_the_summary(toy, "quarantined")
    for part in ("Stage: Measuring", "cell 2 of 2", "left", "Provisional", "| sweep | c=4 |"):
        assert part in description


def test_a_run_begins_although_prefect_fails_just_before(toy, progress):
    class HealthyOnly(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/api/health" else 500)
            self.end_headers()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), HealthyOnly) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{server.server_port}/api"}):
            record = call_regardless(reproduce, [str(toy)])
        server.shutdown()
    assert record.status == "valid"
    assert len([line for line in progress if "Prefect" in line]) == 1
