"""The `sglang.srt.plugins` entry point. SGLang calls it once in each of its processes.

SGLang only logs a plugin's failure and then serves without it, so each process leaves a report.
"""

import contextlib
import json
import os
import socket
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from .fixes import load_fix
from .fixes.base import Fix

REPORT_INTERVAL_S = 0.5


@dataclass(frozen=True)
class _Outcome:
    fix: Fix
    state: str
    error: str | None = None


def load() -> None:
    """`K3REPRO_FIXES` holds each fix's verdict, from the probe that ran before the launch."""
    is_scheduler = any(frame.name == "run_scheduler_process" for frame in traceback.extract_stack())
    verdicts = json.loads(os.environ.get("K3REPRO_FIXES", "{}")) if is_scheduler else {}
    outcomes = [_settle(load_fix(name), verdict) for name, verdict in verdicts.items()]
    if folder := os.environ.get("K3REPRO_REPORT_DIR"):
        report = _Report(Path(folder), is_scheduler, outcomes)
        report.write()
        if any(outcome.state == "applied" for outcome in outcomes):
            threading.Thread(target=report.keep_current, daemon=True).start()


def _settle(fix: Fix, verdict: str) -> _Outcome:
    if verdict != "needed":
        return _Outcome(fix, verdict)
    try:
        fix.apply()
    except Exception as error:
        print(f"k3repro: fix {fix.name} failed: {error!r}", flush=True)
        return _Outcome(fix, "failed", f"{type(error).__name__}: {error}")
    print(f"k3repro: fix {fix.name} applied", flush=True)
    return _Outcome(fix, "applied")


class _Report:
    def __init__(self, folder: Path, is_scheduler: bool, outcomes: list[_Outcome]) -> None:
        folder.mkdir(exist_ok=True)  # For a command of `k3repro plan` that is started by hand.
        self._path = folder / f"{socket.gethostname()}-{os.getpid()}.json"
        self._outcomes = outcomes
        self._hashes = [outcome.fix.content_hash for outcome in outcomes]
        self._process = {
            "scheduler": is_scheduler,
            "variables": [name for name in os.environ if name.startswith("SGLANG_")],
        }
        self._written = ""

    def write(self) -> None:
        fixes = {
            o.fix.name: {"state": o.state, "error": o.error, "hash": digest, "calls": o.fix.calls}
            for o, digest in zip(self._outcomes, self._hashes, strict=True)
        }
        text = json.dumps({**self._process, "fixes": fixes})
        if text != self._written:
            partial = self._path.with_suffix(".partial")
            partial.write_text(text)
            partial.replace(self._path)
            self._written = text

    def keep_current(self) -> None:
        """From a thread of its own, so that the fixed code never waits for a file."""
        while True:
            time.sleep(REPORT_INTERVAL_S)
            with contextlib.suppress(OSError):
                self.write()
