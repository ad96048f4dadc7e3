"""The layout of a Hugging Face cache, which k3repro's own shares. Nothing here uses the network.

models--org--name/blobs/HASH               a file's content
models--org--name/snapshots/COMMIT/NAME    a link to it
models--org--name/refs/BRANCH              a commit
"""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Literal

from huggingface_hub import constants

from k3repro.core.errors import BadInput
from k3repro.core.files import write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.specs import Model, is_commit
from k3repro.weights.shards import list_files

Part = Literal["whole", "metadata"]

_PREFIX = "models--"
_MOST_LINKS = 40  # As in Linux.


def own_root(repo: str) -> Path:
    return cache_dir() / "models" / _folder_name(repo)


def user_root(repo: str) -> Path:
    home = os.environ.get("HF_HOME")
    cache = os.environ.get("HF_HUB_CACHE") or (f"{home}/hub" if home else constants.HF_HUB_CACHE)
    return Path(os.path.expandvars(cache)).expanduser().absolute() / _folder_name(repo)


def snapshot_in(root: Path, revision: str) -> Path:
    """Named after the branch or tag itself for as long as its commit is unknown."""
    if not is_commit(revision):
        with contextlib.suppress(OSError, ValueError):
            revision = (root / "refs" / revision).read_text().strip()
    return root / "snapshots" / revision


def commit_of(folder: Path) -> str | None:
    return folder.name if _root_of(folder) and is_commit(folder.name) else None


def named_folder(model: Model) -> Path:
    """`model.path`, or the snapshot in it if it is a cache or one repository of a cache."""
    assert model.path is not None
    # Resolved, because a container reads the links in a snapshot relative to where it is mounted.
    path = Path(os.path.realpath(model.path))
    root = None if os.path.lexists(path / "config.json") else _root_in(path, model.repo)
    if root is None:
        return path
    if (snapshot := snapshot_in(root, model.revision)).is_dir():
        return snapshot
    held = sorted(root.glob("snapshots/*"))
    if len(held) == 1 and model.revision == "main":  # A download by commit writes no ref.
        return held[0]
    raise BadInput(
        f"{root} has no snapshot of revision {model.revision}; download that one, or set "
        f"model.revision to one that it has ({', '.join(path.name for path in held) or 'none'})"
    )


def mark(snapshot: Path, part: Part, names: list[str]) -> None:
    """A cache cannot tell a finished download from an interrupted one, so a marker does."""
    sizes = {name: (snapshot / name).stat().st_size for name in names}
    write_atomically(_marker(snapshot, part), json.dumps(sizes).encode())


def holds(snapshot: Path, part: Part) -> bool:
    """Whether a download finished, and its files still have the sizes that they had then."""
    try:
        sizes = json.loads(_marker(snapshot, part).read_bytes())
        return all((snapshot / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def discard(path: Path) -> None:
    """Remove a file of k3repro's own cache, so that it is fetched again."""
    if blob := _blob(path):
        blob.unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def promised_sha256(path: Path) -> str | None:
    """A large file's blob is named by its SHA-256.

    Only the first link counts: a second leads to the store that repositories share, whose names
    look the same but are Xet hashes.
    """
    blob = _blob(path)
    return blob.name if blob and re.fullmatch("[0-9a-f]{64}", blob.name) else None


def folders_to_mount(folder: Path) -> list[Path]:
    """What a container needs, at the same paths, for every model file's links to resolve."""
    root = _root_of(folder)
    needed = {root or folder}
    for path in list_files(folder):
        for _ in range(_MOST_LINKS):
            if not path.is_symlink():
                break
            path = _target(path)
            needed.add(path.parent)
        if root and (root / "blobs").is_symlink():
            needed.add(_target(root / "blobs"))
    if root and any(path.parent == root.parent / "blobs" for path in needed):
        needed.add(root.parent / "blobs")  # The shared store, in place of up to 256 of its folders.
    return sorted(path for path in needed if needed.isdisjoint(path.parents))


def _folder_name(repo: str) -> str:
    return _PREFIX + repo.replace("/", "--")


def _root_of(snapshot: Path) -> Path | None:
    root = snapshot.parent.parent
    return root if snapshot.parent.name == "snapshots" and root.name.startswith(_PREFIX) else None


def _root_in(path: Path, repo: str | None) -> Path | None:
    if (path / "snapshots").is_dir():
        return path
    roots = sorted([*path.glob(f"{_PREFIX}*"), *path.glob(f"hub/{_PREFIX}*")])
    wanted = [root for root in roots if repo is None or root.name == _folder_name(repo)]
    if roots and len(wanted) != 1:
        problem = f"without {repo}" if repo and not wanted else "of several models"
        raise BadInput(
            f"{path} is a Hugging Face cache {problem}; "
            f"set model.path to one {_PREFIX}ORG--NAME folder, or leave it out to download"
        )
    return wanted[0] if wanted else None


def _marker(snapshot: Path, part: Part) -> Path:
    return snapshot.parent.parent / f"k3repro-{part}-{snapshot.name}"


def _target(link: Path) -> Path:
    return Path(os.path.normpath(link.parent / link.readlink()))


def _blob(path: Path) -> Path | None:
    target = _target(path) if path.is_symlink() else None
    return target if target and target.parent == path.parent.parent.parent / "blobs" else None
