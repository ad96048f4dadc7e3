"""Staging the engine-side code as a folder that can go on the engine's PYTHONPATH."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from k3repro.core.files import file_sha256, json_sha256
from k3repro.core.paths import cache_dir
from k3repro.environments.loading.catalog import ROOT

PACKAGE = "k3repro_engine"

_METADATA = "Metadata-Version: 2.1\nName: k3repro-engine\nVersion: 0\n"


@dataclass(frozen=True)
class Plugin:
    folder: Path
    sha256: str
    """Of all of it."""

    def sha256_of(self, patterns: Sequence[str]) -> str:
        root = self.folder / PACKAGE
        paths = (path for pattern in patterns for path in root.glob(pattern))
        return json_sha256({str(path.relative_to(root)): file_sha256(path) for path in paths})


def stage_plugin() -> Plugin:
    """Copy it to a folder named by its hash, so that an upgrade cannot change a running job."""
    source = ROOT / "engine"
    files = {
        f"{PACKAGE}/{path.relative_to(source)}": path.read_text() for path in source.rglob("*.py")
    }
    # With this metadata beside it, an engine finds the plugin although nothing was installed.
    files[f"{PACKAGE}-0.dist-info/METADATA"] = _METADATA
    files[f"{PACKAGE}-0.dist-info/entry_points.txt"] = (source / "entry_points.txt").read_text()
    sha256 = json_sha256(files)
    folder = cache_dir() / "plugins" / sha256[:16]
    if not folder.is_dir():
        _write(files, folder)
    return Plugin(folder, sha256)


def _write(files: dict[str, str], folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=folder.parent, prefix="."))
    try:
        for name, text in files.items():
            path = partial / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o444)
        partial.chmod(0o755)
        partial.rename(folder)
    except OSError:
        shutil.rmtree(partial, ignore_errors=True)
        if not folder.is_dir():  # Otherwise another run has just staged the same files.
            raise
