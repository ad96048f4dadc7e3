"""Where the modules and names of earlier releases are now. All are below `k3repro.`."""

MODULES: dict[str, str | None] = {}
"""Each module that is gone, with the one that has its names. None if `NAMES` lists them all."""

NAMES: dict[str, dict[str, str]] = {}
"""The names that did not stay with their module: `module`, or `module:name` for a new name."""
