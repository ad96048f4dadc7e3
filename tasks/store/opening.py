"""Opening a run: a new one, or one to resume. However its block ends, the run is stored."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from k3repro import __version__
from k3repro.core.errors import BadInput, InfrastructureError, K3ReproError, StorageError
from k3repro.core.files import try_lock
from k3repro.core.identity import recipe_parts
from k3repro.core.paths import home_dir
from k3repro.core.progress import log, logging_to
from k3repro.core.records import MachineRecord, RunRecord
from k3repro.core.secrets import redact_text
from k3repro.core.specs import Recipe
from k3repro.environments.catalog import DEFAULT_RECIPE
from k3repro.environments.loader import load_recipe, with_overrides
from k3repro.tasks.process.machine_lock import holding_machine
from k3repro.tasks.store.closing import close_abandoned, close_early
from k3repro.tasks.store.run import Run, changed_fingerprint
from k3repro.warehouse import database
from k3repro.warehouse.folder import RunFolder, find_run


@dataclass(frozen=True)
class Order:
    """What the user asked to run."""

    recipe: Recipe
    resume: RunFolder | None = None


def read_order(recipe: str | None, overrides: Sequence[str], resume: str | None) -> Order:
    """A resumed run keeps the recipe that it was started with, unless another is named."""
    if resume is None:
        return Order(load_recipe(recipe or DEFAULT_RECIPE, overrides))
    folder = find_run(home_dir(), resume)
    stored = _resumable(folder)
    spec = load_recipe(recipe, overrides) if recipe else with_overrides(stored.recipe, overrides)
    old, new = recipe_parts(stored.recipe, stored.machine), recipe_parts(spec, stored.machine)
    if old != new:
        raise changed_fingerprint(folder.run_id, old, new)
    return Order(spec, folder)


def _resumable(folder: RunFolder) -> RunRecord:
    record = folder.read()
    if record.finished:
        raise BadInput(
            f"run {folder.run_id} is {record.status}: it finished, and never changes again. "
            "Start a new run to measure again."
        )
    if record.status != "running" and not record.resumable:
        raise BadInput(
            f"run {folder.run_id} lacks only cells of arms that failed a check "
            f"({', '.join(sorted(record.wrong_arms))}), which could never be trusted. "
            "Mend the cause, and start a new run."
        )
    return record


@contextmanager
def open_run(order: Order, machine: MachineRecord) -> Iterator[Run]:
    """Hold the machine and the run's folder. An exception closes the run with what it has."""
    home = home_dir()
    with ExitStack() as held:
        machine_lock = held.enter_context(holding_machine(f"recipe {order.recipe.name}"))
        close_abandoned(home)
        if order.resume:
            _hold(order.resume, held)
            changes = {"recipe": order.recipe, "machine": machine}
            run = Run(
                order.resume, _resumable(order.resume).model_copy(update=changes), machine_lock
            )
        else:
            run = Run(*_create(home, order.recipe, machine, held), machine_lock)
        try:
            with logging_to(_ProgressFile(run)):
                if not order.resume:
                    run.open()
                log.info("%s %s", "Resuming" if order.resume else "Run", run.folder.run_id)
                if order.recipe.checks.logits is None:
                    log.warning("The recipe has no checks, so none of its cells will be trusted.")
                _try_updating_warehouse(home)
                yield run
        except BaseException as error:
            if run.is_open:
                _close_after(error, run, home)
            raise


def _create(
    home: Path, recipe: Recipe, machine: MachineRecord, held: ExitStack
) -> tuple[RunFolder, RunRecord]:
    now = datetime.now(UTC)
    run_id = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    record = RunRecord(
        run_id=run_id, k3repro_version=__version__, started_at=now, recipe=recipe, machine=machine
    )
    # It gets its name only once it has a record and a holder.
    hidden = RunFolder(home / "runs" / f".{run_id}")
    try:
        hidden.write(record)
        _hold(hidden, held)
        return RunFolder(hidden.path.rename(hidden.path.with_name(run_id))), record
    except OSError as error:
        raise StorageError(f"{home} cannot be written: {error.strerror}") from error


def _hold(folder: RunFolder, held: ExitStack) -> None:
    if not try_lock(held.enter_context(folder.lock_path.open("a")).fileno()):
        raise InfrastructureError(f"run {folder.run_id} is in use by another process")


def _close_after(error: BaseException, run: Run, home: Path) -> None:
    run.is_open = False
    if run.folder.is_sealed:
        return
    failed = isinstance(error, Exception)
    cause = str(error) if isinstance(error, K3ReproError) else f"{type(error).__name__}: {error}"
    try:
        record = close_early(
            run.folder,
            run.record,
            "failed" if failed else "interrupted",
            redact_text(cause) if failed else "it was stopped by a signal",
        )
    except StorageError as problem:
        log.warning("%s", problem)
        return
    _try_updating_warehouse(home)
    stored = f"Run {record.run_id} is stored as {record.status}, with {len(record.cells)} cells."
    hint = f" To go on: k3repro run --resume {record.run_id}" if record.resumable else ""
    log.warning("%s%s", stored, hint)


def _try_updating_warehouse(home: Path) -> None:
    """The folder is the truth, so trouble with the warehouse stops no run and hides no error."""
    try:
        database.update(home)
    except StorageError as error:
        log.warning("%s", error)


class _ProgressFile(logging.Handler):
    """Keeps progress in the run's folder, while the folder may change."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def emit(self, record: logging.LogRecord) -> None:
        if not self._run.is_open:
            return
        path = self._run.folder.progress_log
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                file.write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {record.getMessage()}\n")
        except OSError:
            pass  # The next record that the run writes reports a full disk.
