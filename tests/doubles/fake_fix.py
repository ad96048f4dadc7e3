"""A fix for the fake engine, which takes the place of a real one's package.

The arm's variables say how it behaves, so that the real plugin and job can be driven through every
outcome with no torch.
"""

import os
import threading
import time
import traceback
from pathlib import Path

from k3repro_engine.fixes.base import Fix, Probe, Refusal


class Scripted(Fix):
    @property
    def script(self):
        return os.environ.get("FAKE_" + self.name.upper().replace("-", "_"), "needed")

    def probe(self, target):
        if self.script == "unknown-code":
            raise Refusal("this is not the code that it mends")
        if self.script == "segfault" or (
            self.script.startswith("/") and Path(self.script).exists()
        ):
            os.abort()
        return Probe("upstream" if self.script == "upstream" else "needed", "the fake said so")

    def apply(self):
        in_server = any(f.name == "run_scheduler_process" for f in traceback.extract_stack())
        if in_server and self.script == "fails-in-server":
            raise Refusal("it differs here")
        if in_server and self.script != "idle":
            threading.Thread(target=self._run_when_reached, daemon=True).start()

    def self_test(self, target):
        self.calls += 100
        if self.script == "wrong":
            raise Refusal("its answer is wrong")

    def _run_when_reached(self):
        while not Path(os.environ["FAKE_REACHED"]).exists():
            time.sleep(0.02)
        self.calls += 1


class TopKRenorm(Scripted):
    name = "top-k-renorm"


class MlaHeadPad(Scripted):
    name = "mla-head-pad"
