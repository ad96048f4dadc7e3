"""What the cache and the home hold. Nothing is written."""

import os
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from k3repro.core.files import try_lock
from k3repro.core.paths import cache_dir, home_dir, lock_dir
from k3repro.machines.use_notes import note_path, noted_keys
from k3repro.tasks.prune.containers import container_items
from k3repro.tasks.prune.folders import cache_items, extent
from k3repro.tasks.prune.items import Item
from k3repro.tasks.prune.needs import Needs, needs_of

_DAY_S = 24 * 3600


@dataclass(frozen=True)
class Usage:
    place: str
    """`cache` or `home`."""
    name: str
    size_bytes: int


def disk_usage() -> list[Usage]:
    """Of each folder and file at the top of both, the largest first."""
    found = [
        Usage(place, path.name, extent(path).size_bytes)
        for place, root in (("cache", cache_dir()), ("home", home_dir()))
        for path in root.glob("[!.]*")
    ]
    return sorted(found, key=lambda usage: (usage.place, -usage.size_bytes))


def survey(days: float) -> list[Item]:
    """Every engine, model, image and kernel volume. One not used for `days` is unused."""
    needs = needs_of(home_dir())
    items = [*cache_items(), *container_items({*needs.used_s, *noted_keys()})]
    return [_judged(item, needs, days) for item in items]


def why_busy(locks: Iterable[Path], held: ExitStack) -> str | None:
    """Takes each lock that exists, until `held` closes."""
    for path in locks:
        try:
            descriptor = os.open(path, os.O_RDWR)  # NFS locks only a file that is open to write.
            held.callback(os.close, descriptor)
            if not try_lock(descriptor):
                return "a running command uses it"
        except FileNotFoundError:
            continue
        except OSError as error:
            return f"it may be in use: {path} cannot be locked ({error.strerror})"
    return None


def noted_s(item: Item) -> float | None:
    with suppress(OSError):
        return note_path(item.key).stat().st_mtime
    return None


def _judged(item: Item, needs: Needs, days: float) -> Item:
    times = (item.used_s, needs.used_s.get(item.key), noted_s(item))
    item = replace(item, used_s=max(filter(None, times), default=None))
    if item.state == "foreign":
        return item
    with ExitStack() as held:
        if reason := why_busy([note_path(item.key), *item.locks], held):
            return replace(item, state="busy", reason=reason)
    if item.tool and _machine_is_taken():
        return replace(item, state="busy", reason="a run holds this machine, and may use it")
    if run_id := needs.needed_by.get(item.key):
        return replace(item, state="needed", reason=f"run {run_id} needs it to go on")
    if days and item.used_s and time.time() - item.used_s < days * _DAY_S:
        return replace(item, state="recent", reason=f"used in the last {days:g} days")
    return item


def _machine_is_taken() -> bool:
    """Runs with other caches share the images. To try its lock could turn a starting run away."""
    with suppress(OSError, ValueError):
        holder = (lock_dir() / "k3repro-accelerators.lock").read_bytes().partition(b" ")[0]
        return psutil.pid_exists(int(holder))
    return False
