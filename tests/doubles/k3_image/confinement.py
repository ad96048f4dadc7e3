"""Loaded by every Python of the image: it sees the image and its mounts, and nothing else."""

import errno
import json
import os
import sys
from pathlib import Path

CONTAINER = json.loads(os.environ["FAKE_CONTAINER"])
FOLDER = Path(CONTAINER["folder"])
"""The container's own, and writable."""

_IMAGE = (sys.prefix, os.path.dirname(os.path.realpath(os.__file__)), "/proc", "/sys")  # noqa: PTH120
_WRITABLE = dict.fromkeys(_IMAGE, False) | CONTAINER["mounts"] | {os.devnull: True}


def _confine(event, arguments):
    if event not in ("open", "os.listdir", "os.scandir") or isinstance(arguments[0], int):
        return
    path = os.fsdecode(arguments[0] or ".")
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    # A link must be mounted, and so must what it leads to.
    for seen in (Path(path).absolute(), Path(os.path.realpath(path))):
        mount = next((str(p) for p in (seen, *seen.parents) if str(p) in _WRITABLE), None)
        if mount is None:
            raise FileNotFoundError(errno.ENOENT, "It is not mounted", path)
        if writes and not _WRITABLE[mount]:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)


sys.addaudithook(_confine)
