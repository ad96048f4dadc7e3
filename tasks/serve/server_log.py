"""Following a launch's logs as they grow."""

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from k3repro.core.cell_records import ServerMetrics
from k3repro.core.fallbacks import FallbackRecord
from k3repro.core.progress import log
from k3repro.engines.base import LogFigures
from k3repro.engines.fallbacks import Recogniser

_INTERVAL_S = 1.0
# Only the start of a longer line is searched, which bounds the work for each.
_LONGEST_LINE = 2000


class ServerLog:
    def __init__(
        self, paths: Sequence[Path], recogniser: Recogniser, figures: Callable[[], LogFigures]
    ) -> None:
        self._read_to = dict.fromkeys(paths, 0)
        self._recogniser = recogniser
        self._found: dict[str, FallbackRecord] = {}
        self._new_figures, self._figures = figures, figures()
        self._lock = threading.Lock()

    def fallbacks(self) -> list[FallbackRecord]:
        """All that have been logged by now."""
        with self._lock:
            self._catch_up()
            return list(self._found.values())

    def take_metrics(self) -> ServerMetrics:
        """Of what was logged since the last call."""
        with self._lock:
            self._catch_up()
            figures, self._figures = self._figures, self._new_figures()
        return figures.metrics()

    @contextmanager
    def followed(self) -> Iterator[None]:
        """During the block, a fallback is announced within a second of its line."""
        done = threading.Event()

        def follow() -> None:
            while not done.wait(_INTERVAL_S):
                self.fallbacks()

        threading.Thread(target=contextvars.copy_context().run, args=(follow,), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _catch_up(self) -> None:
        for path, offset in self._read_to.items():
            with suppress(OSError), path.open("rb") as file:  # A rank may never have started.
                file.seek(offset)
                for written in file:
                    if not written.endswith(b"\n"):
                        break
                    self._read_to[path] += len(written)
                    # A progress bar redraws itself, and another rank's line may follow it.
                    for line in written.decode(errors="replace").splitlines():
                        self._read(line[:_LONGEST_LINE])

    def _read(self, line: str) -> None:
        self._figures.add(line)
        for known in self._recogniser.in_line(line):
            if earlier := self._found.get(known.name):
                self._found[known.name] = earlier.model_copy(update={"lines": earlier.lines + 1})
                continue
            found = self._found[known.name] = self._recogniser.record(known, line)
            if found.kind == "degraded":
                log.warning(
                    "Arm %s is DEGRADED: %s. Whatever it measures will be marked, so you may want "
                    "to stop now and mend the cause. The log says: %s",
                    *(found.arm, found.says, found.first_line),
                )
