"""Running uv, against the user's package index."""

import os
import platform
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import uv
from packaging.specifiers import SpecifierSet

from k3repro.core.errors import DownloadError, InfrastructureError
from k3repro.core.specs import Environment
from k3repro.machines.supervised import Command, log_tail, run_to_end

_NETWORK_TROUBLE = ("Failed to fetch", "Failed to download", "error sending request", "timed out")


def python_for(environment: Environment) -> str:
    """This interpreter if it fits. Otherwise a range, for which uv finds or downloads one."""
    fits = platform.python_version() in SpecifierSet(environment.python)
    return os.path.realpath(sys.executable) if fits else environment.python


def index_env() -> dict[str, str]:
    """uv reads none of pip's settings, and many sites name their mirror only there."""
    mirror = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL")
    return {"UV_DEFAULT_INDEX": mirror} if mirror else {}


def run_uv(
    arguments: Sequence[str],
    failure: str,
    log_path: Path,
    *,
    env: Mapping[str, str] | None = None,
    holding: Sequence[int] = (),
) -> None:
    command = Command([uv.find_uv_bin(), *arguments], {**os.environ, **(env or {})})
    if run_to_end(command, log_path, holding=holding) == 0:
        return
    lines = log_tail(log_path)
    first = next((n for n, line in enumerate(lines) if line.startswith("error")), -4)
    cause = " ".join(line.strip() for line in lines[first:])[:800]
    transient = any(sign in cause for sign in _NETWORK_TROUBLE)
    raise (DownloadError if transient else InfrastructureError)(
        f"{failure}: {cause}\nThe whole log is {log_path}"
    )
