"""One long prompt with codes hidden in it, and whether a server can recall them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from k3repro.core.check_records import AnswerRecord, CheckRecord
from k3repro.core.check_specs import RetrievalCheck
from k3repro.core.check_work import recall_tokens
from k3repro.core.errors import BadInput, ServerError
from k3repro.core.progress import step
from k3repro.engines.client import Client, Completion, Resolved, TextOrIds
from k3repro.engines.tokenizer import Encoded, Tokenizer
from k3repro.loadgen.draws import shuffled, words
from k3repro.tasks.accuracy.recall import first_code, recalled
from k3repro.tasks.accuracy.verdicts import retrieval_verdict
from k3repro.tasks.traffic.template import PROBES, template_from

_VAULTS = [
    f"{colour} {animal}"
    for colour in ("Amber", "Crimson", "Golden", "Indigo", "Silver", "Violet")
    for animal in ("Badger", "Falcon", "Heron", "Otter", "Panther", "Walrus")
]
_FILLER = [
    f" {who} {what} {when}."
    for who, what, when in itertools.product(
        ("The miller", "A ferryman", "Our neighbour", "The old surveyor", "A tired cook", "Nobody"),
        (
            *("mended the fence", "swept the yard", "carried apples to market", "read the almanac"),
            *("walked along the river", "painted the shutters", "wrote a long letter"),
        ),
        (
            *("before sunrise", "while it rained", "after the harvest", "on a windy afternoon"),
            *("as the bells rang", "without much hurry", "in the last of the light"),
        ),
    )
]
_INTRODUCTION = "The codes of some vaults are hidden in this diary. Remember them.\n\n"
_MOST_FOLLOW_UPS = 5
_ONE_CODE_TOKENS = 24


@dataclass(frozen=True)
class Haystack:
    check: RetrievalCheck
    token_ids: list[int]
    codes: dict[str, str]
    """By vault, from the start of the prompt to its end."""
    lead: str
    """The start of the answer, with which the prompt ends."""
    lead_tokens: int = 0
    single_leads: dict[str, list[int]] = field(default_factory=dict)
    """By vault, another start of the answer, which only that vault's code completes."""
    as_prompt: Callable[[list[int]], TextOrIds] = field(default=list, compare=False)

    def asking_for(self, vault: str) -> list[int]:
        return self.token_ids[: len(self.token_ids) - self.lead_tokens] + self.single_leads[vault]

    @property
    def answer_tokens(self) -> int:
        return recall_tokens(len(self.codes))

    def why_not_held(self, server: Resolved) -> str | None:
        needed = len(self.token_ids) + self.answer_tokens
        limits = {
            "cache": server.token_capacity,
            "context": server.context_tokens,
            "longest request": server.longest_input_tokens,
        }
        for name, tokens in limits.items():
            if tokens and needed >= tokens:
                return (
                    f"the server's {name} of {tokens:,} tokens cannot hold the probe's {needed:,}; "
                    "lower checks.retrieval.context_tokens"
                )
        return None


def build_haystack(
    tokenizer: Tokenizer, check: RetrievalCheck, default_tokens: int, seed: int = 0
) -> Haystack:
    """`default_tokens` is the length if the check names none. It is raised if it is too short."""
    vaults = [_VAULTS[index] for index in shuffled([seed, "vaults"], len(_VAULTS))[: check.needles]]
    drawn = words([seed, "codes"], len(vaults)).tolist()
    codes = {vault: str(100_000 + n % 900_000) for vault, n in zip(vaults, drawn, strict=True)}
    question = (
        f"\n\nWhat are the codes of these vaults: {', '.join(vaults)}? "
        "Give each vault and its code on a line, in that order.\n\n"
    )
    # It keeps a model from thinking first, and no single code completes it.
    lead = f"Here are all {len(vaults)} vaults and their codes:\n"
    singles = [f"The code of the {vault} vault is" for vault in vaults]
    facts = [f" {single} {code}." for single, code in zip(singles, codes.values(), strict=True)]
    texts = [_INTRODUCTION, question, lead, *singles, *facts, *_FILLER]
    (introduction, asked, led, *rest), head, tail = _encode(tokenizer, texts)
    start, end, count = head + introduction, asked + tail + led, len(vaults)
    single_leads = dict(zip(vaults, rest[:count], strict=True))
    needles, filler = rest[count : 2 * count], rest[2 * count :]
    taken = len(start) + len(end) + sum(map(len, needles))
    room = (check.context_tokens or max(default_tokens, taken)) - taken
    if room < 0:
        raise BadInput(
            f"checks.retrieval.context_tokens: {len(needles)} needles and their question take "
            f"{taken:,} tokens; raise it to that or more, or lower checks.retrieval.needles"
        )
    token_ids = [*start, *_spread(needles, filler, room, seed), *end]
    return Haystack(check, token_ids, codes, lead, len(led), single_leads, tokenizer.as_prompt)


def measure_retrieval(
    completer: Client, haystack: Haystack, arm: str, launch: int
) -> tuple[CheckRecord, list[AnswerRecord]]:
    vaults, tokens = list(haystack.codes), len(haystack.token_ids)
    with step(f"Asking for {len(vaults)} codes in {tokens:,} tokens"):
        done = completer.complete(
            haystack.as_prompt(haystack.token_ids), haystack.answer_tokens, []
        )
    given = recalled(done.text, vaults, done.truncated)
    answers = [_marked(haystack, vault, given.get(vault), done) for vault in vaults]
    # One vault with several codes may only be the last before some other number. More are a dump.
    if len(unclear := [vault for vault, code in given.items() if not code]) == 1:
        del given[unclear[0]]
    left_out = [v for v in vaults if v not in given and v in haystack.single_leads]
    left_out = left_out[:_MOST_FOLLOW_UPS]
    while left_out and _could_be_saved(answers, len(left_out), haystack.check.floor):
        vault = left_out.pop(0)
        with step(f"Asking again for a code that it did not clearly give: {vault}"):
            prompt = haystack.as_prompt(haystack.asking_for(vault))
            done = completer.complete(prompt, _ONE_CODE_TOKENS, [])
        answers[vaults.index(vault)] = _marked(haystack, vault, first_code(done.text), done)
    verdict = retrieval_verdict(answers, haystack.check.floor, arm, launch)
    return verdict.model_copy(update={"context_tokens": tokens}), answers


def _marked(haystack: Haystack, vault: str, answer: str | None, done: Completion) -> AnswerRecord:
    number, code = list(haystack.codes).index(vault), haystack.codes[vault]
    return AnswerRecord(
        number, code, answer or None, answer == code, done.output_tokens, done.truncated, done.text
    )


def _could_be_saved(answers: Sequence[AnswerRecord], more: int, floor: float | None) -> bool:
    """Each question prefills the whole prompt again, so it is put only if it can avert failure."""
    right = sum(answer.correct for answer in answers)
    return right / len(answers) < (floor or 0) <= (right + more) / len(answers)


def _encode(tokenizer: Tokenizer, texts: list[str]) -> tuple[Encoded, list[int], list[int]]:
    """With what the chat template puts around a message, up to where reasoning would have ended."""
    try:
        encoded, probes = tokenizer.encode_both(texts, PROBES)
        template = template_from([np.array(ids, dtype=np.uint32) for ids in probes])
    except (BadInput, ServerError):  # With no template, the prompt is a plain completion.
        return tokenizer.encode(texts), [], []
    return encoded, template.head.tolist(), template.tail.tolist() + template.opening.tolist()


def _spread(needles: Encoded, filler: Encoded, room: int, seed: int) -> Iterator[int]:
    """Each needle, followed by an equal part of `room` tokens of filler."""
    for index, needle in enumerate(needles):
        length = (room + index) // len(needles)
        drawn = words([seed, "filler", index], length) % len(filler)
        yield from needle
        yield from itertools.islice((token for n in drawn for token in filler[n]), length)
