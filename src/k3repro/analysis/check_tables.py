"""Checks as a table, and what a reader must know of them."""

from collections import Counter
from collections.abc import Sequence

from k3repro.analysis.table import NOTHING, Table
from k3repro.core.check_records import CheckRecord

_COLUMNS = ["arm", "check", "outcome", "of", "metric", "observed", "limit", "mean KL", "top-1"]
_CHECKS_WITH_WORST = 3


def checks_table(checks: Sequence[CheckRecord]) -> Table:
    launches = {(check.arm, check.launch) for check in checks}
    is_relaunched = len(launches) > len({arm for arm, _ in launches})
    rows = [[*_row(check), str(check.launch) if is_relaunched else NOTHING] for check in checks]
    return Table("Checks", [*_COLUMNS, "launch"], rows).without_empty_columns()


def check_notes(checks: Sequence[CheckRecord]) -> list[str]:
    """The failures themselves are worded by `core.trust`."""
    failed = [check for check in checks if check.outcome == "failed" and check.worst]
    skipped = Counter(check.reason for check in checks if check.outcome == "skipped")
    uncalibrated = dict.fromkeys(
        (check.arm, check.relation) for check in checks if check.limits_from == "ceiling"
    )
    return [
        *(
            f"Worst in {check.name} of {check.arm}: {position}"
            for check in failed[:_CHECKS_WITH_WORST]
            for position in check.worst
        ),
        *(f"Checks skipped because {reason}: {count}" for reason, count in skipped.items()),
        *(
            f"No noise floor is known for {arm} ({relation}), so only a gross error could fail it."
            for arm, relation in uncalibrated
        ),
    ]


def _row(check: CheckRecord) -> list[str]:
    observed = _number(check.observed)
    if check.low is not None and check.high is not None:
        observed += f" ({check.low:.3g} to {check.high:.3g})"
    at_load = f" (c={check.concurrency})" if check.concurrency else ""
    return [
        check.arm,
        check.name + at_load,
        check.outcome,
        f"{check.positions:,}" if check.positions else NOTHING,
        check.metric or NOTHING,
        observed,
        _number(check.limit),
        _number(check.mean_kl),
        NOTHING if check.top1_agreement is None else f"{check.top1_agreement:.1%}",
    ]


def _number(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.3g}"
