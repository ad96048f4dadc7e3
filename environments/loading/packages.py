"""Package locks: one `name==version` a line."""

import re
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.environments.loading.tree import read_text

_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)\s*==\s*([0-9][\w.!+]*)")


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def read_lock(path: Path) -> dict[str, str]:
    versions: dict[str, str] = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        entry = line.partition("#")[0].strip()
        if not entry:
            continue
        pin = _PIN.fullmatch(entry)
        if pin is None:
            raise BadInput(f"{path}:{number}: expected an exact version, such as sglang==0.5.23")
        if normalised(pin[1]) in versions:
            raise BadInput(f"{path}:{number}: {pin[1]} is listed twice; keep one")
        versions[normalised(pin[1])] = pin[2]
    if not versions:
        raise BadInput(f"{path}: the lock lists no package")
    return versions
