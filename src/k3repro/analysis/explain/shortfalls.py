"""Figures that fall short of a claim, and whether the accept length or the step is to blame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from k3repro.analysis.explain.causes import Cause, cause_at
from k3repro.analysis.table import figure
from k3repro.analysis.verdicts.readings import Reading, Source
from k3repro.core.claims import Claim, Publication
from k3repro.core.estimates import Point
from k3repro.core.likeness import mean_of
from k3repro.core.stopping import TOLERANCE
from k3repro.core.workloads import PEAK, CellKey

_TTFT = "ttft_p50_ms"
_METRICS = ("stream_tok_s", "output_tok_s", "prefill_tok_s", _TTFT)
_USUAL_STEP = 1.5
"""A step that drafts and verifies may take this many plain ones."""
_SOUND_ACCEPT_LENGTH = 2


@dataclass(frozen=True)
class Target:
    metric: str
    tok_s: float
    name: str
    plain_tok_s: float | None = None
    """What the same claim implies without speculation."""
    is_beyond_peak: bool = False

    def lost(self, point: Point) -> float:
        """The share by which the point falls short, if that is beyond doubt."""
        found = point.estimate(self.metric)
        if not found or (found.high or found.mean) >= (1 - TOLERANCE) * self.tok_s:
            return 0
        return 1 - found.mean / self.tok_s


def step_ms(point: Point) -> float | None:
    speed = mean_of(point, "stream_tok_s")
    return 1000 * (mean_of(point, "accept_length") or 1) / speed if speed else None


def claimed_targets(source: Source, publications: Sequence[Publication]) -> dict[CellKey, Target]:
    found: dict[CellKey, Target] = {}
    for publication in publications:
        for claim in publication.claims.values():
            of = claim.of
            if not (of and claim.value and claim.rule == "equivalence"):
                continue
            if claim.over or of.per or claim.assumes or of.metric not in _METRICS:
                continue
            metric, speed = of.metric, claim.value / of.scale
            if metric == _TTFT:
                metric, speed = "prefill_tok_s", 1000 * of.input_tokens / speed
            gain = _gain_of_speculation(publication, claim)
            plain = speed / gain.value if gain and gain.value else None
            targets = [(of, Target(metric, speed, f"the claimed {speed:,.0f} tok/s", plain))]
            if plain and gain and gain.over:
                name = f"the {figure(plain)} tok/s that the claims imply"
                targets.append((gain.over, Target(metric, plain, name)))
            for measure, target in targets:
                is_peak = measure.concurrency == PEAK
                for prompts in ("random", "text"):
                    if isinstance(reading := source.read(publication, measure, prompts), Reading):
                        found |= _beyond_a_low_peak(reading, target) if is_peak else {}
                        found[reading.point.key] = target
    return found


def _beyond_a_low_peak(peak: Reading, target: Target) -> dict[CellKey, Target]:
    """What kept a peak low shows at the levels above it."""
    level = peak.point.key.concurrency or 0
    higher = [point.key for point in peak.sweep if (point.key.concurrency or 0) > level]
    return dict.fromkeys(
        higher if target.lost(peak.point) else (), replace(target, is_beyond_peak=True)
    )


def _gain_of_speculation(publication: Publication, claim: Claim) -> Claim | None:
    for other in publication.claims.values():
        of, over = other.of, other.over
        is_gain = of and over and of == claim.of and over.system == of.system
        if is_gain and over and publication.arms[over.arm].speculation is False:
            return other
    return None


def of_one_stream(
    point: Point,
    target: Target | None,
    plain: Point | None,
    most_accepted: float | None,
    known: Sequence[Cause],
) -> Iterator[Cause]:
    """Its speed is its accept length over the time of a step. Which of the two falls short?

    `plain` is the same load without speculation, which is the target where none is claimed. What
    the `known` causes cost, and what shows in the step, is not blamed on the accept length.
    """
    accept, step = mean_of(point, "accept_length"), step_ms(point)
    plain_tok_s = mean_of(plain, "stream_tok_s") if plain else None
    claimed = target
    if target is None and accept and plain_tok_s:
        name = f"the {figure(plain_tok_s)} tok/s without speculation"
        target = Target("stream_tok_s", plain_tok_s, name)
    if not (target and step and (lost := target.lost(point))) or point.degraded:
        return
    explained, takes = _largest(known), f"a step takes {figure(step)} ms"
    if not accept:
        if lost - explained > TOLERANCE:
            says = f"{takes}, and {target.name} need {figure(1000 / target.tok_s)}"
            yield cause_at(point, "step-time", lost - explained, says)
        return
    needed = target.tok_s * step / 1000
    takes += f", at which {target.name} need an accept length of {needed:.2f}"
    both = f"the accept length is {accept:.2f}; {takes}"
    signs = [(0.0, "")]
    if most_accepted:
        signs.append((1 - most_accepted / needed, f"a block gives at most {most_accepted:g}"))
    if plain_tok_s:
        times = step * plain_tok_s / 1000
        signs.append(
            (1 - _USUAL_STEP / times, f"a step is {times:.1f} times one without speculation")
        )
    if plain_tok_s and target.plain_tok_s:
        signs.append(
            (1 - plain_tok_s / target.plain_tok_s, "steps without speculation are slow too")
        )
    slow, sign = max(signs)
    slow = min(slow, lost)
    if slow - explained > TOLERANCE:
        yield cause_at(point, "step-time", slow - explained, f"{sign}: {both}")
    if (own := 1 - (1 - lost) / (1 - min(lost, max(explained, slow)))) <= TOLERANCE:
        return
    if accept < _SOUND_ACCEPT_LENGTH or not claimed or (plain_tok_s and target.plain_tok_s):
        yield cause_at(point, "acceptance", own, both)
    else:
        yield cause_at(point, "unexplained", own, f"{both}. Nothing shows which falls short")


def of_other_load(
    point: Point, target: Target | None, alone: Point | None, known: Sequence[Cause]
) -> Iterator[Cause]:
    """`alone` is the workload's one stream. Its causes, and those of higher loads, are `known`."""
    if not (target and (lost := target.lost(point))) or point.degraded:
        return
    explained = _largest(known)
    accept, usual = mean_of(point, "accept_length"), alone and mean_of(alone, "accept_length")
    if accept and usual and (fallen := 1 - accept / usual) > TOLERANCE:
        says = f"the accept length is {accept:.2f}, against {usual:.2f} with one stream"
        yield cause_at(point, "acceptance", min(fallen, lost), says)
        explained = max(explained, fallen)
    if lost - explained > TOLERANCE and not target.is_beyond_peak:
        what = "all of that" if explained else "that"
        says = f"it is {lost:.0%} below {target.name}, and nothing recorded explains {what}"
        yield cause_at(point, "unexplained", None, says)


def _largest(causes: Sequence[Cause]) -> float:
    return max((cause.share or 0 for cause in causes), default=0)
