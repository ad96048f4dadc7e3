"""The servers that the detection benchmark asks."""

import contextlib
import dataclasses
import functools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from k3repro.engines.base import Placement, Rank
from k3repro.engines.sglang.client import SglangClient
from k3repro.engines.sglang.command import server_command
from k3repro.engines.sglang.server_info import served_setup
from k3repro.environments.loading.loader import load_recipe
from k3repro.machines import ports
from k3repro.machines.supervised import supervised
from k3repro.tasks.provision.engine import provision_engine
from k3repro.weights.model_files import fetch_weights

LAUNCHER = Path(__file__).parents[1] / "tests" / "doubles" / "planted_faults.py"
RECIPE = load_recipe("cpu-smoke")
PREFILL_CHUNK_TOKENS = 512
TIMEOUT_S = 900


class Uncached(SglangClient):
    def forget(self):
        """The prefix cache is off, and a flush would wait for every other request."""


class Server(contextlib.ExitStack):
    """It starts when it is first asked, so saved evidence needs none."""

    def __init__(self, dtype, folder):
        super().__init__()
        self.dtype, self.folder, self.switch = dtype, folder, folder / f"{dtype}.fault"
        self.switch.write_text("")

    @functools.cached_property
    def weights(self):
        return fetch_weights(RECIPE.model)

    @functools.cached_property
    def api(self):
        port, nccl_port = ports.free_ports(2)
        placement = Placement(
            Path(self.weights.path), None, "faulty", nccl_port, rendezvous="", scratch=self.folder
        )
        engine = provision_engine(RECIPE.environment)
        command = server_command(RECIPE, "baseline", engine, placement, Rank(0, port))
        python, _, _, *flags = command.argv
        flags += ["--dtype", self.dtype, "--max-running-requests", "32", "--disable-radix-cache"]
        flags += ["--max-total-tokens", "16384", f"--chunked-prefill-size={PREFILL_CHUNK_TOKENS}"]
        env = {"PLANTED_FAULT_FILE": str(self.switch), "K3REPRO_REPORT_DIR": ""}
        env = {**command.env, **env, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        command = dataclasses.replace(command, argv=[python, str(LAUNCHER), *flags], env=env)
        log = self.folder / f"{self.dtype}.log"
        process = self.enter_context(supervised(command, log))
        api = SglangClient(ports.local_url(ports.LOOPBACK, port), TIMEOUT_S)
        deadline = time.monotonic() + TIMEOUT_S
        while not api.is_ready():
            if process.wait(0.25) is not None or time.monotonic() > deadline:
                raise SystemExit(f"The server did not start: see {log}")
        return api

    @functools.cached_property
    def setup(self):
        return served_setup(self.api.server_info(), "CPU")

    @contextlib.contextmanager
    def planted(self, fault):
        api = self.api
        self.switch.write_text(fault)
        try:
            with swapping_proxy(api) if fault == "swapped" else contextlib.nullcontext(api) as api:
                yield api
            self.api.forget()  # It waits until no request is left to see the switch change.
        finally:
            self.switch.write_text("")


@contextlib.contextmanager
def swapping_proxy(api):
    """Two requests that end within a second of each other get each other's answers."""
    pair, answers = threading.Barrier(2, timeout=1), {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            answer = api.generate(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            try:
                side = pair.wait()
                answers[side] = answer
                pair.wait()
                answer = answers[1 - side]
            except threading.BrokenBarrierError:
                pair.reset()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((ports.LOOPBACK, 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield SglangClient(ports.local_url(ports.LOOPBACK, proxy.server_port), TIMEOUT_S)
        finally:
            proxy.shutdown()
