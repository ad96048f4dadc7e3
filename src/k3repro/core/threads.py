"""Requests in threads that neither a signal nor the process's exit waits for."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")


@contextmanager
def started(jobs: Iterable[Callable[[], _Result]], at_once: int) -> Iterator[list[Future[_Result]]]:
    """After the block no more jobs begin. Python would join a ThreadPoolExecutor as it exits."""
    work = [(job, Future[_Result]()) for job in jobs]
    waiting = iter(work)

    def serve() -> None:
        for job, future in waiting:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)

    try:
        for _ in work[:at_once]:
            threading.Thread(target=serve, daemon=True).start()
        yield [future for _, future in work]
    finally:
        for _, future in work:
            future.cancel()
