"""The images and the volumes of compiled kernels that Docker or Podman stores on this machine.

A container's root wrote the kernels, so only its tool can remove them, and often only it may look.
"""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from k3repro.core.errors import InfrastructureError
from k3repro.core.progress import log
from k3repro.machines.nodes import Node
from k3repro.machines.use_notes import IMAGES, VOLUMES
from k3repro.tasks.prune.folders import extent
from k3repro.tasks.prune.items import Item

_VOLUME = re.compile(r"k3repro-jit-[0-9a-f]{16}")
_ANSWER_S, _REMOVAL_S = 20, 1800


def container_items(known_keys: Collection[str]) -> list[Item]:
    """No tool is asked unless k3repro is known to have used an image."""
    images = sorted(key.partition("/")[2] for key in known_keys if key.startswith(f"{IMAGES}/"))
    found: dict[str, Item] = {}
    for tool in filter(shutil.which, ("docker", "podman") if images else ()):
        try:
            # One may be only another name for the other.
            found = {item.key: item for item in (*_volumes(tool), *_images(tool, images))} | found
        except (InfrastructureError, ValueError, LookupError, TypeError) as error:
            log.warning("The images and kernels of %s are not shown: %s", tool, error)
    return list(found.values())


def remove_stored(item: Item) -> None:
    """Never by force, so the tool refuses what any container uses."""
    noun = "image" if item.kind == "images" else "volume"
    Node().output([str(item.tool), noun, "rm", item.name], _REMOVAL_S)


def _volumes(tool: str) -> Iterator[Item]:
    listed = Node().output([tool, "volume", "ls", "--quiet"], _ANSWER_S).split()
    if not (names := sorted(filter(_VOLUME.fullmatch, listed))):
        return
    for volume in json.loads(Node().output([tool, "volume", "inspect", *names], _ANSWER_S)):
        name, folder = volume["Name"], volume["Mountpoint"]
        found = extent(Path(folder)) if os.access(folder, os.R_OK | os.X_OK) else None
        used_s = found.changed_s if found else _seconds(volume.get("CreatedAt"))
        size_bytes = found.size_bytes if found else None
        yield Item("kernels", name, f"{VOLUMES}/{name}", size_bytes, used_s, tool=tool)


def _images(tool: str, images: list[str]) -> Iterator[Item]:
    for image in images:
        with suppress(InfrastructureError):  # This tool does not have it.
            argv = [tool, "image", "inspect", "--format", "{{.Size}}", "--", image]
            size_bytes = int(Node().output(argv, _ANSWER_S))
            yield Item("images", image, f"{IMAGES}/{image}", size_bytes, None, tool=tool)


def _seconds(text: object) -> float | None:
    with suppress(ValueError):
        return datetime.fromisoformat(str(text)).timestamp()
    return None
