"""These read every log as SGLang's."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from k3repro.engines.sglang.logs import SIGNS
from k3repro.machines import ranks
from k3repro.machines.diagnosis import diagnose
from k3repro.machines.supervised import Command, Process


def cause_of_exit(status: int, log_path: Path) -> str:
    return diagnose(log_path, SIGNS).of_exit(status)


def cause_in_log(log_path: Path) -> str:
    return str(diagnose(log_path, SIGNS))


def known_failure(log_path: Path) -> str | None:
    diagnosis = diagnose(log_path, SIGNS)
    return str(diagnosis) if diagnosis.failure else None


class Ranks(ranks.Ranks):
    def __init__(self, processes: Sequence[Process]) -> None:
        super().__init__(processes, SIGNS)


def running_ranks(
    commands: Sequence[Command], log_paths: Sequence[Path], machine_lock: int
) -> AbstractContextManager[ranks.Ranks]:
    return ranks.running_ranks(commands, log_paths, machine_lock, SIGNS)
