"""Threads that nobody waits for.

A `ThreadPoolExecutor` is joined on the way out, which would hold Ctrl-C for a whole shard.
"""

import contextvars
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHECK_INTERVAL_S = 0.1
_check = contextvars.ContextVar[Callable[[], None] | None]("check", default=None)


@contextmanager
def stopped_by(check: Callable[[], None] | None) -> Iterator[None]:
    """During the block, a wait for threads ends with whatever `check` raises, as with a signal."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def in_parallel(
    work: Callable[[Item, threading.Event], Result],
    items: Sequence[Item],
    workers: int,
    timeout_s: float | None = None,
) -> list[Result]:
    """Results in order. After an error or a signal, the event tells `work` to give up."""
    waiting = iter(list(enumerate(items)))
    taking = threading.Lock()
    finished: queue.SimpleQueue[tuple[int, Result] | BaseException] = queue.SimpleQueue()
    abandoned = threading.Event()

    def worker() -> None:
        while not abandoned.is_set():
            with taking:
                job = next(waiting, None)
            if job is None:
                return
            try:
                finished.put((job[0], work(job[1], abandoned)))
            except BaseException as error:
                finished.put(error)
                return

    results: dict[int, Result] = {}
    try:
        for _ in range(min(workers, len(items))):
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(worker,), daemon=True).start()
        while len(results) < len(items):
            outcome = _next_of(finished, timeout_s)
            if isinstance(outcome, BaseException):
                raise outcome
            results[outcome[0]] = outcome[1]
    finally:
        abandoned.set()
    return [results[number] for number in range(len(items))]


def _next_of(finished: queue.SimpleQueue[Item], timeout_s: float | None) -> Item:
    began, check = time.monotonic(), _check.get()
    while True:
        if check:
            check()
        with suppress(queue.Empty):
            return finished.get(timeout=_CHECK_INTERVAL_S)
        if timeout_s is not None and time.monotonic() - began >= timeout_s:
            raise TimeoutError(f"no answer in {timeout_s:g} s")


def within(timeout_s: float, work: Callable[[], Result]) -> Result:
    """Raises TimeoutError. An HTTP client's own timeouts cover neither DNS nor a whole exchange."""
    return in_parallel(lambda call, _: call(), [work], 1, timeout_s)[0]
