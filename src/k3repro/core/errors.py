"""The errors that users see. Each becomes one message and an exit code at the edge."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from k3repro.core.crashes import Activity

Ending = Literal["died", "stalled"]


class K3ReproError(Exception):
    """A failure whose message says what is wrong, where, and what to do next."""

    exit_code = 3

    def __str__(self) -> str:
        """Prefect stores this as a state's message and in its logs."""
        from k3repro.core.secrets import redact_text  # It would slow `--help` down.

        return redact_text(super().__str__())


class UntrustedResult(K3ReproError):
    """A gate or a check failed, or a night found a regression."""

    exit_code = 1


class BadInput(K3ReproError):
    """A file, an option or a query that the user wrote cannot be used."""

    exit_code = 2


class InfrastructureError(K3ReproError):
    """The machine, the network or the engine failed."""

    exit_code = 3


class ServerError(InfrastructureError):
    """One arm's server failed. The next arm can still run."""

    activity: "Activity | None" = None
    ending: Ending | None = None
    """None if the server still answers, and so has only refused something."""
    out_of_memory = False
    recurs = False
    """Its log shows a cause that lies in the build or the settings, and not in chance."""


class Stalled(ServerError):
    """The server took a request, and sent nothing for too long."""

    ending = "stalled"


class Refused(ServerError):
    """The server answered with an HTTP status other than 200."""

    def __init__(
        self, message: str, status: int | None = None, body: str = "", retry_after: str = ""
    ) -> None:
        super().__init__(message)
        self.status, self.body, self.retry_after = status, body, retry_after


class Unreachable(ServerError):
    """No connection could be made."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class ConnectTimeout(Unreachable, Stalled):
    """The server neither took the connection nor refused it."""


class SettingsAtFault(InfrastructureError):
    """The run would fail again as it is. The remedy changes it, so it takes a new run."""


class DownloadError(InfrastructureError):
    """A transfer broke in a way that another attempt may mend."""


class StorageError(InfrastructureError):
    """Results could not be written."""


class DamagedRun(InfrastructureError):
    """A run folder cannot be read, or does not match its manifest."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of them."""
    by_folded = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f'did you mean "{by_folded[nearest[0]]}"?'
    return f"choose from: {', '.join(by_folded.values())}" if by_folded else "there are none"
