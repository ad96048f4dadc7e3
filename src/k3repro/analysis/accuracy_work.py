"""What the accuracy and retrieval checks ask of each arm."""

from collections.abc import Collection
from typing import NamedTuple

from k3repro.core.check_records import ACCURACY, RETRIEVAL
from k3repro.core.specs import Recipe

MOST_AT_ONCE = 64
# Round figures for GSM8K. A plan does not read the questions.
_QUESTION_TOKENS = 70
_SOLUTION_TOKENS = 130


class Work(NamedTuple):
    requests: int
    input_tokens: int
    """Of each request, as `output_tokens` is."""
    output_tokens: int
    concurrency: int


def expected_work(recipe: Recipe, made: Collection[str] = ()) -> list[Work]:
    """Without the checks whose names are in `made`."""
    work = []
    if (accuracy := recipe.checks.accuracy) and ACCURACY not in made:
        prompt = accuracy.shots * (_QUESTION_TOKENS + _SOLUTION_TOKENS) + _QUESTION_TOKENS
        answer = min(accuracy.answer_tokens, _SOLUTION_TOKENS)
        work.append(Work(accuracy.questions, prompt, answer, min(accuracy.questions, MOST_AT_ONCE)))
    if (retrieval := recipe.checks.retrieval) and RETRIEVAL not in made:
        prompt = retrieval.context_tokens or longest_prompt_tokens(recipe)
        work.append(Work(1, prompt, recall_tokens(retrieval.needles), 1))
    return work


def longest_prompt_tokens(recipe: Recipe) -> int:
    return max(workload.longest_input_tokens for workload in recipe.workloads.values())


def recall_tokens(needles: int) -> int:
    """What the answer to the retrieval probe may take."""
    return 32 + 24 * needles
