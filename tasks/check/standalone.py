"""The checks of `k3repro check`, on a server that belongs to no run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from k3repro.core.check_records import LONG, RETRIEVAL, CheckRecord, Evidence
from k3repro.core.check_specs import LogitCheck, RetrievalCheck
from k3repro.core.errors import BadInput, ServerError
from k3repro.core.progress import log, step
from k3repro.core.reasons import CheckSkip
from k3repro.core.reference import Position, Reference
from k3repro.tasks.accuracy.exam import Exam, measure_accuracy
from k3repro.tasks.accuracy.retrieval import Haystack, build_haystack, measure_retrieval
from k3repro.tasks.check.probes import LONG as LONG_PROBE
from k3repro.tasks.check.probes import prompts_of
from k3repro.tasks.check.scoring import CheckResult, Scoring
from k3repro.tasks.check.suite import Drawn, Suite
from k3repro.tasks.check.target import Target


@dataclass(frozen=True)
class Checker:
    target: Target
    reference: Reference
    check: LogitCheck
    scorer: Target | None = None
    """It is held to the reference before it scores anything."""

    def results(self, loads: Sequence[int]) -> Iterator[CheckResult]:
        """Idle, and then beside each number of streams."""
        kept: list[Evidence] = []
        reference = self._within_cap()
        for drawn in self._drawn(reference, loads):
            if isinstance(drawn, Evidence):
                kept.append(drawn)
                continue
            named = {"reference_id": drawn.record.reference_id and self.reference.id}
            yield CheckResult(drawn.record.model_copy(update=named), drawn.rows)
        if kept and self.scorer:
            yield from self._scored(kept, self.scorer)

    def _drawn(self, reference: Reference, loads: Sequence[int]) -> Iterator[Drawn]:
        target, launch = self.target, self.target.server.launch
        prompts = prompts_of(reference)
        held = [prompt for prompt in prompts if prompt.fits(target.server)]
        if any(prompt.name != LONG_PROBE and prompt not in held for prompt in prompts):
            raise BadInput(
                f"the server holds {target.server.longest_request_tokens:,} tokens, too few for "
                "the reference's short probes; capture one with fewer checks.logits.decode_tokens"
            )
        if held != prompts:
            yield CheckResult(
                _skipped(target, LONG, CheckSkip.NO_ROOM, "the server cannot hold the long probe")
            )
        examination = target.examination(held, reference, reference.top_k)
        for streams in (0, *loads):
            suite = Suite(
                examination,
                self.check,
                launch.arm,
                launch.number,
                speculates=target.speculates,
                is_scored_later=self.scorer is not None,
            )
            if streams:
                yield from suite.under_load(target.background(reference, streams))
            else:
                yield from suite.idle()

    def _within_cap(self) -> Reference:
        """Lists of unequal length would show an error where there is none."""
        client, reference = self.target.client, self.reference
        most = client.most_logprobs(prompts_of(reference)[0].token_ids, reference.top_k)
        if most is None or most == reference.top_k:
            return reference
        log.warning("Warning: the server lists %d logprobs, so only those are compared", most)
        probes = [
            probe.model_copy(update={"positions": [_cut(one, most) for one in probe.positions]})
            for probe in reference.probes
        ]
        return reference.model_copy(update={"probes": probes})

    def _scored(self, kept: Sequence[Evidence], scorer: Target) -> Iterator[CheckResult]:
        plain = self.check.model_copy(update={"sampled_tokens": 0})
        own = list(Checker(scorer, self.reference, plain).results(()))
        yield from own
        records = [result.record for result in own]
        is_trusted = any(r.vouches for r in records) and all(r.outcome != "failed" for r in records)
        scoring = Scoring(self.check, self.reference, scorer.client, other=scorer.setup)
        for evidence in kept:
            blank = _skipped(
                self.target,
                evidence.name,
                CheckSkip.UNSCORABLE,
                "the scorer did not pass its own checks",
            )
            if not is_trusted:
                yield CheckResult(blank)
                continue
            with step(f"Scoring {evidence.name}"):
                result = scoring.result(blank, evidence)
            yield result


def haystack_for(target: Target, tokens: int) -> Haystack | CheckRecord:
    """A skipped check, if the server cannot be asked."""
    server, check = target.server, RetrievalCheck(context_tokens=tokens)
    limits = server.resolved
    if not (limits.token_capacity or limits.context_tokens or limits.longest_input_tokens):
        return _skipped(
            target,
            RETRIEVAL,
            CheckSkip.UNSUPPORTED,
            "the server does not say how long a prompt it can hold",
        )
    try:
        haystack = build_haystack(server.api.tokenizer, check, tokens)
    except ServerError:
        return _skipped(
            target,
            RETRIEVAL,
            CheckSkip.UNSUPPORTED,
            "the server cannot tokenise the text of the probe",
        )
    if haystack.why_not_held(limits):
        return _skipped(
            target,
            RETRIEVAL,
            CheckSkip.NO_ROOM,
            f"the server cannot hold {tokens:,} tokens and an answer",
        )
    return haystack


def task_results(
    target: Target, exam: Exam | None, haystack: Haystack | CheckRecord | None
) -> Iterator[CheckResult]:
    server, launch = target.server, target.server.launch
    if exam:
        cap = server.running_request_cap
        yield CheckResult(measure_accuracy(target.client, exam, launch.arm, launch.number, cap)[0])
    if isinstance(haystack, Haystack):
        yield CheckResult(measure_retrieval(target.client, haystack, launch.arm, launch.number)[0])
    elif haystack:
        yield CheckResult(haystack)


def _skipped(target: Target, name: str, skip: CheckSkip, reason: str) -> CheckRecord:
    launch = target.server.launch
    return CheckRecord(
        arm=launch.arm, launch=launch.number, name=name, outcome="skipped", skip=skip, reason=reason
    )


def _cut(position: Position, top_k: int) -> Position:
    tops = {"top_ids": position.top_ids[:top_k], "top_logprobs": position.top_logprobs[:top_k]}
    return position.model_copy(update=tops | {"tail_mass": None})
