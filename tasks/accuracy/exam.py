"""Choosing questions, asking them after a few worked examples, and marking the answers."""

from concurrent.futures import as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from k3repro.core.check_records import AnswerRecord, CheckRecord
from k3repro.core.check_specs import AccuracyCheck
from k3repro.core.check_work import MOST_AT_ONCE
from k3repro.core.errors import BadInput
from k3repro.core.progress import step
from k3repro.core.threads import started
from k3repro.engines.client import Client
from k3repro.loadgen.draws import shuffled
from k3repro.tasks.accuracy.dataset import Problem, load_dataset
from k3repro.tasks.accuracy.marking import MARK, number_in, text_in
from k3repro.tasks.accuracy.verdicts import accuracy_verdict

_INSTRUCTION = f"Answer each question. End each answer with {MARK} and the final answer alone.\n\n"
_NEXT_QUESTION = "\nQuestion:"


@dataclass(frozen=True)
class Exam:
    check: AccuracyCheck
    name: str
    path: Path
    examples: list[Problem]
    problems: list[Problem]

    def prompt(self, problem: Problem) -> str:
        shown = (f"Question: {one.question}\nAnswer: {one.solution}\n\n" for one in self.examples)
        # Before examples, an instruction makes a chat model likelier to end its turn unanswered.
        return f"{''.join(shown) or _INSTRUCTION}Question: {problem.question}\nAnswer:"

    def __str__(self) -> str:
        return f"{len(self.problems):,} questions of {self.name}"


def load_exam(check: AccuracyCheck) -> Exam:
    """The order ignores the recipe's seed, so that everyone is asked the same questions."""
    dataset = load_dataset(check.dataset)
    count = len(dataset.problems)
    if count <= check.shots:
        raise BadInput(
            f"{dataset.path}: the {check.shots} examples leave none of its {count} questions to "
            "score; add questions, or lower checks.accuracy.shots"
        )
    ordered = [dataset.problems[index] for index in shuffled(["questions"], count)]
    others, examples = ordered[: count - check.shots], ordered[count - check.shots :]
    return Exam(check, dataset.name, dataset.path, examples, others[: check.questions])


def measure_accuracy(
    completer: Client, exam: Exam, arm: str, launch: int, at_once: int | None = None
) -> tuple[CheckRecord, list[AnswerRecord]]:
    answers: list[AnswerRecord] = []
    jobs = (partial(_answer, completer, exam, problem) for problem in exam.problems)
    with (
        step(f"Asking {exam}", lambda: f"{len(answers):,} answered"),
        started(jobs, min(at_once or MOST_AT_ONCE, MOST_AT_ONCE)) as asked,
    ):
        answers.extend(future.result() for future in as_completed(asked))
    answers.sort(key=lambda answer: answer.question)
    return accuracy_verdict(answers, exam.check.floor, arm, launch), answers


def _answer(completer: Client, exam: Exam, problem: Problem) -> AnswerRecord:
    done = completer.complete(exam.prompt(problem), exam.check.answer_tokens, [_NEXT_QUESTION])
    # Not every server honours a stop string, and what follows one answers another question.
    text, went_on, _ = done.text.partition(_NEXT_QUESTION)
    truncated = done.truncated and not went_on
    answer = number_in(text, truncated) if problem.is_numeric else text_in(text)
    return AnswerRecord(
        question=problem.number,
        expected=problem.expected,
        answer=answer,
        correct=answer == problem.expected,
        output_tokens=done.output_tokens,
        truncated=truncated,
        text=text,
    )
