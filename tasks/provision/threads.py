"""Threads that nobody waits for.

A `ThreadPoolExecutor` is joined on the way out, which would hold Ctrl-C for a whole shard.
"""

import contextvars
import queue
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
            try:
                outcome = finished.get(timeout=timeout_s)
            except queue.Empty:
                raise TimeoutError(f"no answer in {timeout_s:g} s") from None
            if isinstance(outcome, BaseException):
                raise outcome
            results[outcome[0]] = outcome[1]
    finally:
        abandoned.set()
    return [results[number] for number in range(len(items))]


def within(timeout_s: float, work: Callable[[], Result]) -> Result:
    """Raises TimeoutError. An HTTP client's own timeouts cover neither DNS nor a whole exchange."""
    return in_parallel(lambda call, _: call(), [work], 1, timeout_s)[0]
