"""A corpus and a set of questions that need no download. Every machine makes the same bytes."""

import json
from collections.abc import Iterator
from typing import Literal

from k3repro.loadgen.draws import words

_PASSAGES = 480
_QUESTIONS = 400
_MOST_SENTENCES = 40
_WHO = ("the baker", "a pilot", "my cousin", "the night porter", "an old judge", "the new clerk")
_DID = ("counted", "sold", "lost", "repaired", "ordered", "weighed", "painted", "borrowed")
_THINGS = ("lamps", "tickets", "barrels", "maps", "ladders", "clocks", "saddles", "kettles")
_WHERE = ("at the harbour", "in the cellar", "behind the station", "on the bridge", "at the fair")
_TASKS = ("Summarise this report.", "Who did the most?", "Retell this as a letter.")


def generated_file(kind: Literal["sentences", "sums"]) -> bytes:
    """As JSON Lines."""
    rows = _passages() if kind == "sentences" else _sums()
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def _passages() -> Iterator[dict[str, str]]:
    for number in range(_PASSAGES):
        length, task, *drawn = words(("passage", number), 2 + _MOST_SENTENCES).tolist()
        sentences = map(_sentence, drawn[: 1 + length % _MOST_SENTENCES])
        yield {"prompt": " ".join([*sentences, _TASKS[task % len(_TASKS)]])}


def _sentence(draw: int) -> str:
    parts = []
    for choices in (_WHO, _DID, range(2, 100), _THINGS, _WHERE):
        draw, index = divmod(draw, len(choices))
        parts.append(str(choices[index]))
    return f"{' '.join(parts).capitalize()}."


def _sums() -> Iterator[dict[str, str]]:
    for number in range(_QUESTIONS):
        who, things, first, second = words(("sum", number), 4).tolist()
        first, second = 2 + first % 998, 2 + second % 998
        what = _THINGS[things % len(_THINGS)]
        yield {
            "question": f"{_WHO[who % len(_WHO)].capitalize()} has {first} {what} and buys "
            f"{second} more. How many {what} is that?",
            "answer": f"{first} + {second} = {first + second}\n#### {first + second}",
        }
