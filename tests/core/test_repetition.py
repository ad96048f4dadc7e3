import re
import zlib

import numpy as np
import pytest

from k3repro.core.repetition import repeated_share
from tests.support import ROOT

FRESH = list(range(1000, 1400))


def tokens(text):
    return [zlib.crc32(word.encode()) >> 8 for word in re.findall(r"\s*(?:\w+|\S)", text)]


@pytest.mark.parametrize("period", [1, 2, 17, 128])
def test_a_planted_loop_is_all_repetition(period):
    assert repeated_share([(FRESH[:period] * 400)[:400]]) == 1


def test_only_the_loop_counts():
    looping = np.array(FRESH[:200] + [7, 8, 9, 10] * 50, dtype=np.uint32)
    assert repeated_share(iter([looping, FRESH, [1, 1]])) == 0.25


@pytest.mark.parametrize("path", ["LICENSE", "tasks/run/journal.py", "warehouse/schema.sql"])
def test_prose_and_code_are_no_loop(path):
    ids = tokens((ROOT / path).read_text())
    assert repeated_share(ids[at : at + 400] for at in range(0, len(ids), 400)) < 0.02


def test_a_list_a_refrain_and_equal_answers_are_no_loop():
    listed = tokens("".join(f"{n}. Take the next step with care.\n" for n in range(50)))
    assert repeated_share([listed, FRESH[:50] * 2, *[FRESH[:32]] * 9]) == 0


def test_short_answers_cannot_tell():
    assert repeated_share([]) is None
    assert repeated_share([[5] * 31, []]) is None
