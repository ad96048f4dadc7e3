"""What the load generator sees of itself."""

import asyncio
import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from k3repro.core.cell_records import ClientUsage

_PROBE_INTERVAL_S = 0.01


class SelfCheck:
    """Probes fall due on a fixed grid, and each waits until the event loop gets to it.

    Whatever holds the loop up makes them wait: its own work, another thread with the GIL, a busy
    machine or a suspension. One long pause counts once for every probe that fell due in it.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._began_s, self._cpu_began_s = clock(), time.thread_time()
        self._due_s = self._began_s + _PROBE_INTERVAL_S
        self._probes, self._sends = _Waits(), _Waits()
        self._timer = asyncio.get_running_loop().call_later(_PROBE_INTERVAL_S, self._probe)

    def add_send(self, due_s: float) -> None:
        self._sends.add(self._clock() - due_s)

    def finish(self) -> ClientUsage:
        self._timer.cancel()
        duration_s = self._notice() - self._began_s
        return ClientUsage(
            cpu_share=min(1.0, (time.thread_time() - self._cpu_began_s) / duration_s),
            lag_mean_ms=max(self._probes.mean_s, self._sends.mean_s) * 1000,
            lag_max_ms=max(self._probes.longest_s, self._sends.longest_s) * 1000,
        )

    def _probe(self) -> None:
        now_s = self._notice()
        # The loop's timers count whole milliseconds, and would spin on less.
        wait_s = max(self._due_s - now_s, 0.001)
        self._timer = asyncio.get_running_loop().call_later(wait_s, self._probe)

    def _notice(self) -> float:
        now_s = self._clock()
        while self._due_s <= now_s:
            self._probes.add(now_s - self._due_s)
            self._due_s += _PROBE_INTERVAL_S
        return now_s


class _Waits:
    def __init__(self) -> None:
        self._count = 0
        self._total_s = self.longest_s = 0.0

    def add(self, wait_s: float) -> None:
        self._count += 1
        self._total_s += wait_s
        self.longest_s = max(self.longest_s, wait_s)

    @property
    def mean_s(self) -> float:
        return self._total_s / max(1, self._count)


class _Collector:
    """A full collection in a process that has loaded Prefect takes longer than many a token."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._was_enabled = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Loads may overlap, and the last to end switches it on again."""
        with self._lock:
            if not self._holders:
                self._was_enabled = gc.isenabled()
                gc.disable()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders and self._was_enabled:
                    gc.enable()


collector = _Collector()
