"""A model's folder as the engine gets it: its code as real files, and links to all the rest.

A hub snapshot holds only links into `blobs/`. transformers 5.12 follows the link of a remote-code
file, and then looks for that file's relative imports among the blobs.
"""

import contextlib
import os
from pathlib import Path

from k3repro.core.files import json_sha256, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.weights import hub_cache


def view_of(folder: Path) -> Path:
    """Brought up to date with `folder`. A snapshot's has the same path before it is downloaded."""
    if folder.parent.name == "snapshots":
        name = folder.parent.parent.name.rpartition("--")[2]
    elif any(path.is_symlink() for path in folder.glob("*.py")):
        name = folder.name
    else:
        return folder
    # transformers names the package of the remote code after the folder.
    view = cache_dir() / "model-views" / json_sha256(str(folder))[:12] / name
    if folder.is_dir():
        _mirror(folder, view)
    return view


def folders_to_read(folder: Path) -> list[Path]:
    """What a container needs for the view and all of its links."""
    view = view_of(folder)
    return [*hub_cache.folders_to_mount(folder), *([view] if view != folder else [])]


def _mirror(folder: Path, view: Path) -> None:
    """A download may be adding files, and a server may be reading the view."""
    wanted = {path.name: path for path in folder.glob("[!.]*") if path.exists()}
    view.mkdir(parents=True, exist_ok=True)
    for name, source in wanted.items():
        target = view / name
        if source.suffix == ".py":
            code = source.read_bytes()
            if not target.exists() or target.read_bytes() != code:
                write_atomically(target, code)
        elif not os.path.lexists(target):
            with contextlib.suppress(FileExistsError):
                target.symlink_to(source.absolute())
    for path in view.glob("[!.]*"):
        if path.name != "__pycache__" and not (folder / path.name).exists():
            path.unlink(missing_ok=True)
