"""Prefect tasks for task accuracy and retrieval."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from k3repro.runtimes.engine import Engine
from k3repro.tasks.accuracy.questions import Questions, put_questions, questions_for
from k3repro.tasks.retries import download_task
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server


@download_task
def prepare_questions(run: Run, engine: Engine | None) -> Questions:
    """Before the weights are fetched, so that a bad file or length fails in seconds."""
    return questions_for(run.recipe, engine)


@task(cache_policy=NO_CACHE, task_run_name="check accuracy {server.launch.arm}")
def check_accuracy(run: Run, server: Server, questions: Questions) -> None:
    put_questions(run, server, questions)
