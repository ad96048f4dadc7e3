"""Job: what is really installed in this interpreter."""

import platform
from importlib import metadata

from . import job


def inventory() -> dict[str, object]:
    # Where a package is on the path twice, the first is the one that gets imported.
    packages = {found.name: found.version for found in reversed(list(metadata.distributions()))}
    packages.pop("k3repro-engine", None)
    return {"python": platform.python_version(), "packages": packages}


if __name__ == "__main__":
    job.run(inventory)
