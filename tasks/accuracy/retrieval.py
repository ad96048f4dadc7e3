"""One long prompt with codes hidden in it, and whether a server can recall them."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from k3repro.analysis.accuracy_work import recall_tokens
from k3repro.core.check_records import AnswerRecord, CheckRecord
from k3repro.core.check_specs import RetrievalCheck
from k3repro.core.errors import BadInput, ServerError
from k3repro.core.progress import step
from k3repro.tasks.accuracy.client import Completer
from k3repro.tasks.accuracy.verdicts import retrieval_verdict
from k3repro.tasks.traffic.draws import shuffled, words
from k3repro.tasks.traffic.template import PROBES, template_from
from k3repro.tasks.traffic.tokenizer import Encoded, Tokenizer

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


@dataclass(frozen=True)
class Haystack:
    check: RetrievalCheck
    token_ids: list[int]
    codes: dict[str, str]
    """By vault, from the start of the prompt to its end."""
    lead: str
    """The start of the answer, with which the prompt ends."""

    @property
    def answer_tokens(self) -> int:
        return recall_tokens(len(self.codes))


def build_haystack(
    tokenizer: Tokenizer, check: RetrievalCheck, default_tokens: int, seed: int = 0
) -> Haystack:
    """`default_tokens` is the length if the check names none. It is raised if it is too short."""
    vaults = [_VAULTS[index] for index in shuffled([seed, "vaults"], len(_VAULTS))[: check.needles]]
    drawn = words([seed, "codes"], len(vaults)).tolist()
    codes = {vault: str(100_000 + n % 900_000) for vault, n in zip(vaults, drawn, strict=True)}
    question = (
        f"\n\nWhat are the codes of these vaults: {', '.join(vaults)}? "
        "Give all of them in that order, one on each line, and nothing else.\n\n"
    )
    lead = f"The code of the {vaults[0]} vault is"
    facts = [f" The code of the {vault} vault is {code}." for vault, code in codes.items()]
    encoded, head, tail = _encode(tokenizer, [_INTRODUCTION, question, lead, *facts, *_FILLER])
    start, end = head + encoded[0], encoded[1] + tail + encoded[2]
    needles, filler = encoded[3 : 3 + len(facts)], encoded[3 + len(facts) :]
    taken = len(start) + len(end) + sum(map(len, needles))
    room = (check.context_tokens or max(default_tokens, taken)) - taken
    if room < 0:
        raise BadInput(
            f"checks.retrieval.context_tokens: {len(needles)} needles and their question take "
            f"{taken:,} tokens; raise it to that or more, or lower checks.retrieval.needles"
        )
    return Haystack(check, [*start, *_spread(needles, filler, room, seed), *end], codes, lead)


def measure_retrieval(
    completer: Completer, haystack: Haystack, arm: str, launch: int
) -> tuple[CheckRecord, list[AnswerRecord]]:
    with step(f"Asking for {len(haystack.codes)} codes in {len(haystack.token_ids):,} tokens"):
        done = completer.complete(haystack.token_ids, haystack.answer_tokens, [])
    recalled = _recalled(haystack.lead + done.text, list(haystack.codes))
    answers = [
        AnswerRecord(n, code, answer, answer == code, done.output_tokens, done.truncated, done.text)
        for n, (code, answer) in enumerate(zip(haystack.codes.values(), recalled, strict=True))
    ]
    verdict = retrieval_verdict(answers, haystack.check.floor, arm, launch)
    return verdict.model_copy(update={"context_tokens": len(haystack.token_ids)}), answers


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


def _recalled(text: str, vaults: Sequence[str]) -> list[str | None]:
    """The first code after each vault's name, or codes with no names in the order asked."""
    named: dict[str, str] = {}
    bare: list[str] = []
    waiting: list[str] = []
    for word in re.findall(rf"{'|'.join(vaults)}|\d{{4,}}", text, re.IGNORECASE):
        if not word.isdigit():
            waiting.append(word.title())
            continue
        bare.append(word)
        if waiting:
            named.setdefault(waiting.pop(), word)
    in_order = dict(zip(vaults, bare, strict=False)) if len(named) <= 1 else named
    return [in_order.get(vault) for vault in vaults]
