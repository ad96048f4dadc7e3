"""Where k3repro keeps things."""

import os
from pathlib import Path

import platformdirs


def home_dir() -> Path:
    """Results: run folders and the warehouse."""
    return _configured("K3REPRO_HOME") or platformdirs.user_data_path("k3repro")


def cache_dir() -> Path:
    """What can be fetched or built again: engines, models and references."""
    return _configured("K3REPRO_CACHE") or platformdirs.user_cache_path("k3repro")


def lock_dir() -> Path:
    """State of this machine, which every user and every home on it must see.

    The default ignores TMPDIR, which schedulers point somewhere new for each job.
    """
    return _configured("K3REPRO_LOCK_DIR") or Path("/tmp")


def _configured(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None
