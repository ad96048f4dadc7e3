"""Every natural way to give the right codes passes, and no wrong reply does."""

import json

import pytest

from k3repro.core.check_specs import RetrievalCheck
from k3repro.engines.client import Completion
from k3repro.tasks.accuracy.retrieval import build_haystack, measure_retrieval
from tests.doubles.pupil import ByteTokenizer

HAYSTACK = build_haystack(ByteTokenizer(), RetrievalCheck(), 1000)
PAIRS, VAULTS, CODES = (
    list(HAYSTACK.codes.items()),
    list(HAYSTACK.codes),
    [*HAYSTACK.codes.values()],
)
SWAPPED = list(zip(VAULTS, CODES[1:] + CODES[:1], strict=True))
K3_ANSWERS = "<|close|>think<|sep|><|open|>response<|sep|>"


def lines(form, pairs=PAIRS, between="\n"):
    return between.join(form.format(v=v, c=c, n=n) for n, (v, c) in enumerate(pairs, 1))


class Replying:
    """Asked for one vault, it gives that vault's code if it `knows` it."""

    def __init__(self, text, knows=True, truncated=False):
        self.first, self.knows, self.prefills = Completion(text, 9, truncated), knows, 0

    def complete(self, prompt, most_tokens, stop):
        self.prefills += 1
        for vault, code in PAIRS:
            if bytes(prompt).decode().endswith(f"<assistant>The code of the {vault} vault is"):
                return Completion(f" {code}." if self.knows else " [PAD]", 3, False)
        return self.first


def marked(server, haystack=HAYSTACK):
    check, answers = measure_retrieval(server, haystack, "arm", 1)
    return check.outcome, sum(answer.correct for answer in answers), server.prefills


FORMS = {
    "bare": lambda p: lines("{c}", p),
    "commas": lambda p: lines("{c}", p, ","),
    "numbered": lambda p: lines("{n}. {c}", p),
    "sentences": lambda p: lines("The code of the {v} vault is {c}.", p, " "),
    "markdown, backwards": lambda p: lines("{n}. **{v}** - `{c}`", p[::-1]).upper(),
    "table": lambda p: "| Vault | Code |\n|---|---|\n" + lines("| {v} | {c} |", p),
    "table on its side": lambda p: f"{lines('{v}', p, '|')}\n{lines('{c}', p, '|')}",
    "respectively": lambda p: f"{lines('{v}', p[::-1], ', ')} are {lines('{c}', p[::-1], ', ')}.",
    "code first": lambda p: "For " + lines("{v}", p, ", ") + ":\n" + lines("{c} ({v})", p[::-1]),
    "headings": lambda p: lines("### {v}\n{c}", p[::-1]),
    "JSON": lambda p: json.dumps([{"code": c, "vault": v} for v, c in p[::-1]], indent=1),
    "separators": lambda p: lines("{v}: {c}", [(v.replace(" ", "_"), f"{int(c):,}") for v, c in p]),
    "a sentence, then all": lambda p: lines("The {v} is {c}.\n\n", p[:1]) + lines("{c}", p),
    "one, then all": lambda p: f" {p[0][1]}.\n\n" + lines("{c}", p),
    "one, then the rest": lambda p: f" {p[0][1]}.\n" + lines("{v}: {c}", p[1:]),
    "the question again": lambda p: lines("{v}", p, ", ") + "?\n" + lines("{c}", p),
    "thinking": lambda p: f"<think>{lines('{v}: 111111')}</think>" + lines("{c}", p),
    "K3 thinking": lambda p: (
        f"{lines('{v}: 111111')}{K3_ANSWERS}{lines('{c}', p)}<|close|>response"
    ),
    "only thinking": lambda p: "<think>I recall " + lines("{v} = {c}", p, ", "),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_right_reply_passes_and_swapped_codes_fail_in_one_prefill(form):
    assert marked(Replying(FORMS[form](PAIRS))) == ("passed", 5, 1)
    assert marked(Replying(FORMS[form](SWAPPED))) == ("failed", 0, 1)


@pytest.mark.parametrize(
    "reply",
    [
        lines("{v}: {c}7"),
        lines("{v}: " + ", ".join(CODES)),
        "\n".join([*CODES, *map(str, range(100_000, 100_020))]),
        f"<think>{lines('{v}: {c}')}</think>{lines('{v}: 111111')}",
    ],
    ids=["a digit more", "all codes to each", "a dump", "thought right and said wrong"],
)
def test_a_wrong_reply_gets_no_second_try(reply):
    assert marked(Replying(reply)) == ("failed", 0, 1)


@pytest.mark.parametrize(
    ("server", "result"),
    [
        (Replying(f" {CODES[0]}."), ("passed", 4, 4)),
        (Replying(lines("{v}: {c}", PAIRS[:4])[:-1], truncated=True), ("passed", 4, 2)),
        (Replying("[PAD]" * 9, knows=False), ("failed", 0, 3)),
    ],
    ids=["it gave one", "it ran out of tokens", "it is broken"],
)
def test_codes_left_out_are_asked_for_until_the_outcome_is_known(server, result):
    assert marked(server) == result


def test_without_a_floor_nothing_is_asked_twice():
    haystack = build_haystack(ByteTokenizer(), RetrievalCheck(floor=None), 1000)
    assert marked(Replying(""), haystack) == ("skipped", 0, 1)


def test_a_code_that_is_said_twice_counts_once():
    assert marked(Replying(lines("{v}: {c} ({c})"))) == ("passed", 5, 1)


def test_a_number_after_the_last_code_does_not_cost_its_vault():
    reply = lines("{v}\n{c}") + "\nThe diary had 172,000 words."
    strict = build_haystack(ByteTokenizer(), RetrievalCheck(floor=1), 1000)
    assert marked(Replying(reply), strict)[:2] == ("passed", 5)


def test_a_number_after_bare_codes_does_not_void_them():
    assert marked(Replying(lines("{c}") + "\nThe diary had 172,000 words."))[0] == "passed"
