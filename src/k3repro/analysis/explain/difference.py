"""Why two runs, or two arms, differ."""

from collections.abc import Iterator

from k3repro.analysis.compare import Comparison
from k3repro.analysis.explain.explanation import Explanation
from k3repro.analysis.table import figure


def difference(comparison: Comparison, a: Explanation, b: Explanation) -> list[str]:
    """Which is faster, what only one side suffers from, and what was set otherwise."""
    settings = [
        *comparison.serving_differences,
        *comparison.differences,
        *comparison.host_differences,
    ]
    return [
        *(comparison.answers or comparison.warnings[-1:]),
        *_only("A", a, b),
        *_only("B", b, a),
        *(
            f"{side} recorded nothing of {what}, so no cause there would show."
            for side, own, other in (("A", a, b), ("B", b, a))
            for what in own.unrecorded
            if what not in other.unrecorded
        ),
        *_one_stream(comparison),
        *(f"They differ in {line}" for line in settings),
    ]


def _only(side: str, own: Explanation, other: Explanation) -> Iterator[str]:
    is_one_arm = len({one.arm for one in other.loads}) == 1
    for cause in own.causes:
        alike = [
            one
            for one in other.causes
            if one.kind == cause.kind and (is_one_arm or one.arm == cause.arm)
            if one.kind != "fallback" or one.says == cause.says
        ]
        if not alike:
            yield f"Only in {side}, at {cause.arm}/{cause.workload} {cause.load}: {cause.says}."


def _one_stream(comparison: Comparison) -> Iterator[str]:
    alone = [one for one in comparison.changes if one.load == "c=1" and one.alike]
    for speed in (one for one in alone if one.metric == "stream_tok_s" and one.real):
        before, after = speed.accept_lengths
        if not (before and after):
            continue
        steps = map(figure, (1000 * before / speed.before, 1000 * after / speed.after))
        yield (
            f"One stream of {speed.arm}/{speed.workload} changes by {speed.ratio - 1:+.1%}: a step "
            f"gives {before:.2f} -> {after:.2f} tokens, and takes {' -> '.join(steps)} ms."
        )
