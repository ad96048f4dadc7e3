"""The `sglang.srt.plugins` entry point. SGLang calls it once in each of its processes."""

import json
import os
import socket
from pathlib import Path


def load() -> None:
    """Leave a report, since SGLang only logs a plugin's failure and then serves without it."""
    folder = os.environ.get("K3REPRO_REPORT_DIR")
    if not folder:
        return
    report = Path(folder) / f"{socket.gethostname()}-{os.getpid()}.json"
    partial = report.with_suffix(".partial")
    variables = [name for name in os.environ if name.startswith("SGLANG_")]
    partial.write_text(json.dumps({"pid": os.getpid(), "variables": variables}))
    partial.replace(report)
