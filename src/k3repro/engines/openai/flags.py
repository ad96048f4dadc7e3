"""The flags of a server that k3repro did not start, and whose engine it does not know.

They are passed to nothing. They say how its owner started it, and the few that are read here have
the names that a file of claims uses.
"""

import math
from typing import get_args

from k3repro.core.engine_flags import (
    FlagNames,
    FlagRules,
    Flags,
    Parallelism,
    Topology,
    formats_in,
)
from k3repro.core.workloads import Workload

_FAKES_ACCEPTANCE = "spec-decode-acceptance-length"
_NAMES = FlagNames(
    tensor_parallel="tp-size",
    request_cap="max-requests",
    context_tokens="max-context",
    cache_tokens=None,
)


def topology(flags: Flags) -> Topology:
    def number(name: str) -> int | None:
        value = flags.get(name)
        return value if isinstance(value, int) else None

    return Topology(
        gpus=math.prod(number(name) or 1 for name in ("tp-size", "pp-size", "dp-size")),
        sizes={name: flags.get(name, 1) for name in get_args(Parallelism)},
        speculation=str(flags["speculation"]) if "speculation" in flags else None,
        prefill_backend=None,
        request_cap=number(_NAMES.request_cap),
        context_tokens=number(_NAMES.context_tokens),
        cache_tokens=None,
        graph_requests=None,
        trusts_remote_code=bool(flags.get("trust-remote-code")),
    )


def _refused(flags: Flags) -> list[tuple[str, str]]:
    why = "it makes ATOM fake the acceptance of drafts, so no figure would be real"
    return [(_FAKES_ACCEPTANCE, why)] if _FAKES_ACCEPTANCE in flags else []


def _context_needed(workload: Workload) -> int:
    return workload.longest_input_tokens + workload.output_tokens


RULES = FlagRules(
    title="OpenAI's API",
    topology=topology,
    names=_NAMES,
    managed={},
    context_needed=_context_needed,
    why_forbidden=lambda variable: None,
    variable_prefixes=(),
    lost_all_reduce=lambda flags, env: False,
    precision=lambda flags, env: formats_in(flags, "state-dtype"),
    refused=_refused,
    takes_fixes=False,
)
