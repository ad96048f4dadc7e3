"""`nights/` and `accepted/` in the home: plain files, each written once."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from k3repro.core.files import write_atomically
from k3repro.core.nightly import NIGHT_VERSION, Acceptance, EntryOutcome
from k3repro.core.progress import log

_Stored = TypeVar("_Stored", EntryOutcome, Acceptance)


def write_outcome(home: Path, outcome: EntryOutcome) -> None:
    path = home / "nights" / outcome.night / f"{outcome.entry}.json"
    write_atomically(path, outcome.model_dump_json(indent=1).encode())


def write_acceptance(home: Path, acceptance: Acceptance) -> None:
    path = home / "accepted" / f"{acceptance.run_id}.json"
    write_atomically(path, acceptance.model_dump_json(indent=1).encode())


def night_files(home: Path) -> list[Path]:
    return sorted(home.glob("nights/*/[!.]*.json"))


def acceptance_files(home: Path) -> list[Path]:
    return sorted(home.glob("accepted/[!.]*.json"))


def read_nights(home: Path) -> list[EntryOutcome]:
    """Oldest first."""
    return sorted(_read(EntryOutcome, night_files(home)), key=lambda outcome: outcome.at)


def read_acceptances(home: Path) -> list[Acceptance]:
    return list(_read(Acceptance, acceptance_files(home)))


def _read(kind: type[_Stored], paths: list[Path]) -> Iterator[_Stored]:
    """One damaged night must not end the nightly."""
    for path in paths:
        try:
            record = kind.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        except (OSError, ValidationError):
            log.warning("%s cannot be read, and is left out", path)
            continue
        if record.format_version > NIGHT_VERSION:
            log.warning("%s needs a newer k3repro, and is left out", path)
        else:
            yield record
