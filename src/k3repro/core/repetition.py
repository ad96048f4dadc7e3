"""How much of a server's output is loops, which flatter speculation by being easy to draft."""

from collections.abc import Iterable, Sequence

import numpy as np

SHORTEST_LOOP_TOKENS = 32
LONGEST_PERIOD_TOKENS = 128
FEWEST_TURNS = 3


def repeated_share(outputs: Iterable[Sequence[int]]) -> float | None:
    """The share of tokens in loops, of the answers that are long enough to hold one.

    A loop is the same tokens `FEWEST_TURNS` times or more with nothing between, and has at least
    `SHORTEST_LOOP_TOKENS`. Lists and code repeat a frame around what changes, so they have none.
    """
    answers = [answer for answer in outputs if len(answer) >= SHORTEST_LOOP_TOKENS]
    if not answers:
        return None
    # A mark of its own after each answer keeps a loop from reaching into the next.
    parts = (part for n, answer in enumerate(answers) for part in (answer, [-1 - n]))
    tokens = np.concatenate([np.asarray(part, dtype=np.int32) for part in parts])
    opened = np.zeros(len(tokens) + 1, dtype=np.int32)
    longest_period = min(LONGEST_PERIOD_TOKENS, max(map(len, answers)) // FEWEST_TURNS)
    for period in range(1, longest_period + 1):
        recurs = tokens[period:] == tokens[:-period]
        edges = np.flatnonzero(np.diff(recurs, prepend=False, append=False))
        starts, ends = edges[::2], edges[1::2] + period
        loops = ends - starts >= max(SHORTEST_LOOP_TOKENS, FEWEST_TURNS * period)
        opened[starts[loops]] += 1
        opened[ends[loops]] -= 1
    return int(np.count_nonzero(np.cumsum(opened))) / (len(tokens) - len(answers))
