"""Where the modules and names of earlier releases are now. All are below `k3repro.`."""

MODULES: dict[str, str | None] = {
    "environments.numbers": "inputs.numbers",
    "environments.passages": "inputs.passages",
    "environments.rows": "inputs.rows",
    "environments.saved_text": "inputs.saved_text",
    "environments.trace_times": "inputs.trace_times",
    "environments.traces": "inputs.traces",
}
"""Each module that is gone, with the one that has its names. None if `NAMES` lists them all."""

NAMES: dict[str, dict[str, str]] = {}
"""The names that did not stay with their module: `module`, or `module:name` for a new name."""
