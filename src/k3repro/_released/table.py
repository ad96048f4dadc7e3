"""Where the modules and names of earlier releases are now. All are below `k3repro.`."""

MODULES: dict[str, str | None] = {
    "environments.catalog": "environments.loading.catalog",
    "environments.data_files": "environments.loading.data_files",
    "environments.loader": "environments.loading.loader",
    "environments.matrices": "environments.loading.matrices",
    "environments.numbers": "inputs.numbers",
    "environments.packages": "environments.loading.packages",
    "environments.passages": "inputs.passages",
    "environments.pins": "environments.loading.pins",
    "environments.price_lists": "environments.loading.price_lists",
    "environments.rows": "inputs.rows",
    "environments.rules": "environments.loading.rules",
    "environments.saved_text": "inputs.saved_text",
    "environments.shorthands": "environments.loading.shorthands",
    "environments.trace_times": "inputs.trace_times",
    "environments.traces": "inputs.traces",
    "environments.tree": "environments.loading.tree",
    "environments.validation": "environments.loading.validation",
    "environments.workload_rules": "environments.loading.rules",
}
"""Each module that is gone, with the one that has its names. None if `NAMES` lists them all."""

NAMES: dict[str, dict[str, str]] = {}
"""The names that did not stay with their module: `module`, or `module:name` for a new name."""
