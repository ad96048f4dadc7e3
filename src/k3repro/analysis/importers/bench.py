"""What `k3repro bench --json` prints: a row of the `cells` view, which nothing has checked."""

import re
from datetime import UTC, datetime
from typing import Any

from k3repro.analysis.importers.results import (
    ForeignResult,
    ForeignSystem,
    count,
    counted,
    described,
    positive,
)
from k3repro.core.cell_records import CellMetrics
from k3repro.core.errors import BadInput
from k3repro.core.reasons import UNCHECKED

_COUNTS = [
    name for name, one in CellMetrics.model_fields.items() if one.annotation in (int, int | None)
]
_FAILURES = re.compile(r"[\d,]+ of [\d,]+ requests failed")


def bench_results(entry: dict[str, Any]) -> list[ForeignResult]:
    """Failed requests show in the figures. Any other trouble would be lost, and so is refused."""
    failed, problem = count(entry["failed_requests"]) or 0, entry["excluded_by"]
    if problem != UNCHECKED and not _FAILURES.match(problem):
        raise BadInput(f"bench found its figures unfit to quote ({problem[:300]}); measure again")
    totals = (entry[f"{side}_tokens_total"] for side in ("input", "output"))
    found = counted(entry["duration_s"], (count(entry["requests"]) or 0) - failed, failed, *totals)
    own = {
        name: (count if name in _COUNTS else positive)(entry.get(name))
        for name in CellMetrics.model_fields
    }
    return [
        ForeignResult(
            **found | {"figures": own | found["figures"]},
            system=ForeignSystem(speculative=True if own["accept_length"] else None),
            concurrency=count(entry["concurrency"]),
            rate=positive(entry["rate"]),
            prompts="random",
            asked=described(*(entry[key] for key in ("workload", "temperature", "top_p"))),
            started_at=datetime.fromisoformat(entry["started_at"]).replace(tzinfo=UTC),
        )
    ]
