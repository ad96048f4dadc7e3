"""Natural text in the chat template, cut to an exact number of tokens.

An input is background, then one whole passage as its task. Only the background is ever cut.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from k3repro.core.workloads import Workload
from k3repro.inputs.traces import RequestShape
from k3repro.loadgen.draws import Seed, shuffled, words
from k3repro.tasks.traffic.material import Text
from k3repro.tasks.traffic.prompt import Ids

_MOST_STARTS_TRIED = 256


class Writer:
    """Writes the conversations of one cell, one after another."""

    def __init__(self, text: Text, workload: Workload, seed: Seed) -> None:
        self._text, self._turn_tokens, self._seed = text, workload.turn_tokens, seed
        order = shuffled([*seed, "passages"], len(text.passages))
        self._passages = [text.passages[index] for index in order]
        reader = _Reader(self._passages, text.separator, 0, set())
        self._prefix = reader.take(max(0, workload.shared_prefix_tokens - len(text.template.head)))
        unread = self._passages[reader.passages_read :]
        if sum(map(len, unread)) >= workload.longest_input_tokens - len(self._prefix):
            self._passages = unread or self._passages
        self._lengths = np.array([len(passage) for passage in self._passages])
        self._uses = np.zeros(len(self._passages), dtype=np.int64)
        self._first_tokens: set[int] = set()
        self._numbers = itertools.count()

    def conversation(self, shape: RequestShape, turns: int) -> Ids:
        """The last turn's prompt, of which each earlier turn's is a start."""
        template = self._text.template
        room = shape.input_tokens - len(template.head) - len(template.tail)
        if room < 1:  # Only in a trace, whose lengths are kept whatever they are.
            return self._reader(set()).take(shape.input_tokens)
        prefix = self._prefix[: room - 1]
        later_room = self._turn_tokens - len(template.bridge) - len(template.tail)
        rooms = [room - len(prefix), *[later_room] * (turns - 1)]
        tasks = [self._task(room) for room in rooms]
        reader = self._reader(set(tasks))
        parts = [template.head, prefix]
        for turn, (task, room) in enumerate(zip(tasks, rooms, strict=True)):
            if turn:
                opening = template.opening[: shape.output_tokens]
                parts += [opening, reader.take(shape.output_tokens - len(opening)), template.bridge]
            parts += [*self._input(reader, self._passages[task], room), template.tail]
        return np.concatenate(parts)

    def _task(self, room: int) -> int:
        """The least used of the passages that fit. If none does, of all."""
        fitting = np.flatnonzero(self._lengths + len(self._text.separator) < room)
        if not fitting.size:
            fitting = np.arange(len(self._lengths))
        task = int(fitting[self._uses[fitting].argmin()])
        self._uses[task] += 1
        return task

    def _input(self, reader: "_Reader", task: Ids, room: int) -> list[Ids]:
        spare = room - len(task)
        if spare <= len(self._text.separator):
            return [reader.take(max(spare, 0)), task[-room:]]
        roomy = spare > 2 * len(self._text.handover)
        joint = self._text.handover if roomy else self._text.separator
        return [reader.take(spare - len(joint)), joint, task]

    def _reader(self, tasks: set[int]) -> "_Reader":
        """It starts at a token that no conversation has started with, if it finds one nearby."""
        start = int(words([*self._seed, "start", next(self._numbers)], 1)[0])
        reader = _Reader(self._passages, self._text.separator, start, tasks)
        self._first_tokens.add(reader.skip(self._first_tokens))
        return reader


class _Reader:
    """Reads round the passages, so that none comes twice before all have come once."""

    def __init__(
        self, passages: Sequence[Ids], separator: Ids, start: int, left_out: set[int]
    ) -> None:
        self.passages_read = 0
        self._pieces = self._round(passages, separator, start, left_out)
        self._rest = separator[:0]

    def take(self, tokens: int) -> Ids:
        pieces, held = [self._rest], len(self._rest)
        while held < tokens:
            pieces.append(next(self._pieces))
            held += len(pieces[-1])
        ids = np.concatenate(pieces)
        self._rest = ids[tokens:]
        return ids[:tokens]

    def skip(self, unwanted: set[int]) -> int:
        """Move on to a token that is not one of these, and return it."""
        ahead = self.take(_MOST_STARTS_TRIED)
        offset = next((i for i, token in enumerate(ahead.tolist()) if token not in unwanted), 0)
        self._rest = np.concatenate([ahead[offset:], self._rest])
        return int(ahead[offset])

    def _round(
        self, passages: Sequence[Ids], separator: Ids, start: int, left_out: set[int]
    ) -> Iterator[Ids]:
        for position in itertools.count(start):
            index = position % len(passages)
            if index not in left_out or len(left_out) == len(passages):
                self.passages_read += 1
                yield np.concatenate([passages[index], separator])
