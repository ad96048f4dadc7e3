"""What a person is told of an entry's night."""

from collections.abc import Iterator, Sequence

from k3repro.analysis.table import figure
from k3repro.core.engine_flags import ENGINES
from k3repro.core.nightly import FEWEST_NIGHTS, EntryOutcome, MetricFinding

_SHOWN = 6
_FIX_NEWS = {
    "upstream": "has become upstream",
    "not_applicable": "no longer applies",
    "failed": "can no longer be applied",
    "needed": "is needed again",
}


def message(
    judged: EntryOutcome,
    causes: Sequence[str],
    past: Sequence[EntryOutcome],
    marks: Sequence[str] = (),
) -> str:
    ending = judged.outcome.replace("_", " ")
    run = f", run {judged.run_id}" if judged.run_id else ""
    lines = [
        f"{judged.entry} ({judged.track}{run}): {ending}",
        *_some(causes),
        *(change(finding) for finding in judged.findings if finding.alarm),
        *_some(marks),
        *_between(judged),
        *_fix_news(judged, past),
        *_short_history(judged, past),
    ]
    if any(finding.alarm for finding in judged.findings):
        lines.append(f"If this is the new normal: k3repro accept {judged.run_id} --reason TEXT")
    return "\n  ".join(lines)


def change(finding: MetricFinding) -> str:
    return (
        f"{finding.metric}: {finding.change:+.1%} (95%: {finding.low:+.1%} to {finding.high:+.1%}) "
        f"against {figure(finding.baseline)} over {finding.history} nights; "
        f"tonight {figure(finding.value)}"
    )


def _between(judged: EntryOutcome) -> Iterator[str]:
    if judged.last_good_run and judged.first_bad_run:
        yield f"Last good run {judged.last_good_run}, first bad run {judged.first_bad_run}."
        # Of a hundred changed packages, the engine's own come first.
        ranked = sorted(judged.differences, key=_is_a_minor_package)
        changed = "; ".join(_some(ranked))
        yield f"Changed between them: {changed}" if changed else "Their fingerprints are the same."


def _is_a_minor_package(difference: str) -> bool:
    group, _, name = difference.partition(":")[0].partition(".")
    return group == "engine" and name not in (*ENGINES, "torch", "aiter", "rocm", "cuda", "triton")


def _fix_news(judged: EntryOutcome, past: Sequence[EntryOutcome]) -> Iterator[str]:
    before = next((one.fix_states for one in reversed(past) if one.fix_states), {})
    for name, state in judged.fix_states.items():
        if state != before.get(name, "needed"):
            yield f"Fix {name} {_FIX_NEWS[state]}."


def _short_history(judged: EntryOutcome, past: Sequence[EntryOutcome]) -> Iterator[str]:
    unjudged = [one for one in judged.findings if one.watched and one.baseline is None]
    if unjudged:
        nights = min(finding.history for finding in unjudged)
        yield (
            f"Too little history to judge {len(unjudged)} of its metrics: {nights} trusted "
            f"nights, and it takes {FEWEST_NIGHTS}."
        )
    last = next((one.series for one in reversed(past) if one.series), None)
    if last and judged.series and last != judged.series:
        yield "Its recipe, weights or hardware have changed, so this is another series."


def _some(items: Sequence[str]) -> list[str]:
    more = [f"and {len(items) - _SHOWN} more"] if len(items) > _SHOWN else []
    return [*items[:_SHOWN], *more]
