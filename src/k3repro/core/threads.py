"""Work in threads that neither a signal nor the process's exit waits for.

A `ThreadPoolExecutor` is joined on the way out, which would hold Ctrl-C for a whole shard.
"""

import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_CHECK_INTERVAL_S = 0.1
_check = contextvars.ContextVar[Callable[[], None] | None]("check", default=None)


@contextmanager
def started(jobs: Iterable[Callable[[], _Result]], at_once: int) -> Iterator[list[Future[_Result]]]:
    """After the block no more jobs begin."""
    work = [(job, Future[_Result]()) for job in jobs]
    waiting = iter(work)

    def serve() -> None:
        for job, future in waiting:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)

    try:
        for _ in work[:at_once]:
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(serve,), daemon=True).start()
        yield [future for _, future in work]
    finally:
        for _, future in work:
            future.cancel()


def in_parallel(
    work: Callable[[_Item, threading.Event], _Result],
    items: Sequence[_Item],
    workers: int,
    timeout_s: float | None = None,
) -> list[_Result]:
    """Results in order. After an error or a signal no item begins, and the event tells `work`."""
    abandoned, errors = threading.Event(), list[BaseException]()

    def attempt(item: _Item) -> _Result:
        if errors:
            raise CancelledError
        try:
            return work(item, abandoned)
        except BaseException as error:
            errors.append(error)
            raise

    try:
        with started((partial(attempt, item) for item in items), workers) as futures:
            pending = set(futures)
            while pending and not errors:
                pending -= _next_done(pending, timeout_s)
            if errors:
                raise errors[0]
            return [future.result() for future in futures]
    finally:
        abandoned.set()


def within(timeout_s: float, work: Callable[[], _Result]) -> _Result:
    """Raises TimeoutError. An HTTP client's own timeouts cover neither DNS nor a whole exchange."""
    return in_parallel(lambda call, _: call(), [work], 1, timeout_s)[0]


@contextmanager
def stopped_by(check: Callable[[], None] | None) -> Iterator[None]:
    """During the block, `in_parallel` ends with whatever `check` raises, as with a signal."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def _next_done(pending: set[Future[_Result]], timeout_s: float | None) -> set[Future[_Result]]:
    began, check = time.monotonic(), _check.get()
    while True:
        if check:
            check()
        if done := wait(pending, _CHECK_INTERVAL_S, FIRST_COMPLETED).done:
            return done
        if timeout_s is not None and time.monotonic() - began >= timeout_s:
            raise TimeoutError(f"no answer in {timeout_s:g} s")
