"""Telling the terminal, `show` and Prefect how far an open run has come.

A timed cell shares this process. So the forecast is made, and Prefect told, when the record
changes, which is between cells. The start of a step costs only a line and one small file.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import cached_property

from k3repro.analysis.progress import Progress, launch_since, progress_of
from k3repro.core.files import PARTIAL_SUFFIX
from k3repro.core.paths import home_dir
from k3repro.core.prices import Price
from k3repro.core.progress import log, steps_told_to
from k3repro.core.records import RunRecord
from k3repro.environments.loading.price_lists import DEFAULT, price_lists
from k3repro.tasks.run.journal import Run
from k3repro.warehouse.folder import RunFolder

ENDED = "Ended"
_REPEAT_AFTER = timedelta(minutes=5)
_TELL_AFTER = timedelta(seconds=5)

audience: ContextVar[Callable[[Progress], None] | None] = ContextVar("audience", default=None)
"""Who else is told, of a run that is opened in this context."""


@contextmanager
def tracking(run: Run) -> Iterator[None]:
    tracker = _Tracker(run)
    run.watchers.append(tracker.changed)
    try:
        with steps_told_to(tracker.stepped):
            yield
    finally:
        run.watchers.remove(tracker.changed)
        tracker.end()


def read_progress(folder: RunFolder) -> Progress | None:
    """As of now. A run has none before its first change, or under an earlier release."""
    try:
        stored = Progress.model_validate_json(folder.progress_path.read_bytes())
    except (OSError, ValueError):
        return None
    return stored.at(datetime.now(UTC))


class _Tracker:
    def __init__(self, run: Run) -> None:
        self._run, self._audience = run, audience.get()
        self._began = self._printed_at = self._told_at = datetime.now(UTC)
        self._lock = threading.RLock()  # The shakedown and a step's heartbeat have their threads.
        self._stage = "Preparing"
        self._progress: Progress | None = None
        self._printed: Progress | None = None
        self._told: object = None
        self._launches_printed = len(run.record.launches)
        self._may_be_timing = self._has_warned = False

    @cached_property
    def _price(self) -> Price | None:
        machine = self._run.record.machine
        prices = price_lists(home_dir())[DEFAULT] if machine.gpu_count else {}
        return prices.get(machine.accelerator.upper())

    def changed(self, record: RunRecord) -> None:
        with self._harmlessly():
            launch = launch_since(record, self._began)
            is_up = (
                launch and not launch.error and self._run.folder.server_info_path(launch).exists()
            )
            self._may_be_timing = bool(launch and is_up and record.pending_cells(launch.arm))
            progress = self._progress = progress_of(
                record,
                stage=self._stage,
                began=self._began,
                now=datetime.now(UTC),
                price=self._price,
            )
            if launch and self._may_be_timing:
                # Prefect hears nothing more until the next change, so its stage must last.
                stage = f"Measuring and checking arm {launch.arm}"
                self._tell(progress.model_copy(update={"stage": stage}))
            else:
                self._tell(progress)
            self._write(progress)

    def stepped(self, title: str) -> None:
        with self._harmlessly():
            is_new, self._stage = title != self._stage, title
            if not self._progress or not self._run.is_open:
                return
            progress = self._progress.at(datetime.now(UTC)).model_copy(update={"stage": title})
            self._print(progress)
            if not self._may_be_timing:
                self._tell(progress)
            if is_new:
                self._write(progress)

    def end(self) -> None:
        with suppress(OSError):
            self._run.folder.progress_path.unlink(missing_ok=True)
        with self._harmlessly():
            progress, self._progress = self._progress, None
            if progress:
                # The summary has the figures now, less those that the gates excluded.
                ended = {"stage": ENDED, "left_s": 0, "provisional": ()}
                self._tell(progress.at(datetime.now(UTC)).model_copy(update=ended))

    def _print(self, progress: Progress) -> None:
        """After a cell, at a launch, and now and then during a long step."""
        last, launches = self._printed, len(self._run.record.launches)
        has_moved = launches > self._launches_printed or (
            last is not None and progress.cells_done != last.cells_done
        )
        if not has_moved and progress.as_of < self._printed_at + _REPEAT_AFTER:
            return
        for figures in progress.provisional:
            if last and figures not in last.provisional:
                log.info("  So far, %s", figures)
        log.info("Progress: %s", progress)
        self._printed, self._printed_at, self._launches_printed = progress, progress.as_of, launches

    def _tell(self, progress: Progress) -> None:
        """Each telling is a request, so short steps go untold. A long one's heartbeat is told."""
        news = (
            progress.cells_done,
            progress.provisional,
            self._may_be_timing,
            self._progress is None,
        )
        if self._audience and (news != self._told or progress.as_of > self._told_at + _TELL_AFTER):
            self._told, self._told_at = news, progress.as_of
            self._audience(progress)

    def _write(self, progress: Progress) -> None:
        """Not durably: that would wait for the disk, and nothing needs it after a crash."""
        path = self._run.folder.progress_path
        partial = path.with_suffix(PARTIAL_SUFFIX)
        with suppress(OSError):  # The next record that the run writes reports a full disk.
            partial.write_text(progress.model_dump_json())
            partial.replace(path)

    @contextmanager
    def _harmlessly(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except Exception as error:
            if not self._has_warned:
                log.warning("Progress cannot be shown: %s: %s", type(error).__name__, error)
            self._has_warned = True
