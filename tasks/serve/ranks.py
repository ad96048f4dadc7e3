"""The ranks of one launch, which live and die together."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from k3repro.tasks.process.diagnosis import cause_of_exit, known_failure
from k3repro.tasks.process.supervised import Command, Process, last_log_line, supervised

_WATCH_INTERVAL_S = 0.1


class Ranks:
    def __init__(self, processes: Sequence[Process]) -> None:
        self._processes = processes
        self._dead: list[tuple[int, int]] = []
        self._died, self._closing = threading.Event(), threading.Event()

    @property
    def log_paths(self) -> list[Path]:
        return [process.log_path for process in self._processes]

    def progress(self) -> str:
        return last_log_line(self.log_paths[0])

    def has_logged(self, text: bytes) -> bool:
        return text in self.log_paths[0].read_bytes()

    def has_died(self, within_s: float = 0) -> bool:
        return self._died.wait(within_s)

    def cause(self) -> str | None:
        """Why the first to die did so, or else a known failure in the log of one that hangs."""
        if not self._dead:
            return next(filter(None, map(known_failure, self.log_paths)), None)
        return "; ".join(
            f"{f'rank {rank}' if len(self._processes) > 1 else 'the server'} "
            f"{cause_of_exit(status, self.log_paths[rank])}"
            for rank, status in self._dead
        )

    def watch(self) -> None:
        """A rank that loses its peer would wait for it, GPUs in hand, until a long time-out."""
        while not self._closing.wait(_WATCH_INTERVAL_S):
            statuses = [(rank, process.wait()) for rank, process in enumerate(self._processes)]
            if dead := [(rank, status) for rank, status in statuses if status is not None]:
                self._dead = dead
                self._died.set()
                self.stop()

    def stop(self) -> None:
        self._closing.set()
        for process in self._processes:
            process.ask_to_stop()


@contextmanager
def running_ranks(
    commands: Sequence[Command], log_paths: Sequence[Path], machine_lock: int
) -> Iterator[Ranks]:
    with ExitStack() as stack:
        ranks = Ranks(
            [
                stack.enter_context(supervised(command, path, holding=[machine_lock]))
                for command, path in zip(commands, log_paths, strict=True)
            ]
        )
        stack.callback(ranks.stop)  # All at once, before each is waited for.
        threading.Thread(target=ranks.watch, daemon=True).start()
        yield ranks
