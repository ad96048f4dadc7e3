"""The folder or object store through which runs come back.

The night leaves a ticket for each entry that it sends out, and takes it back when it stops
waiting. A worker that sees no ticket is late, or sees another place, and measures nothing. Every
name holds the night's id, so no bundle can pass for another night's.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec

from k3repro.core.errors import BadInput, InfrastructureError
from k3repro.core.files import PARTIAL_SUFFIX
from k3repro.core.matrix import Job
from k3repro.core.progress import log
from k3repro.core.records import RunRecord
from k3repro.core.secrets import redact_text
from k3repro.tasks.share.bundles import export_run, import_bundle
from k3repro.warehouse.folder import RunFolder

_BUNDLE = re.compile(r"(?P<night>\d{8}-\d{6}-[0-9a-f]+)\..+\.zip")
_UNSHARED = ("http", "https", "memory")


class Exchange:
    def __init__(self, url: str) -> None:
        self.url = url
        protocol = fsspec.core.split_protocol(url)[0] or "file"
        if protocol in _UNSHARED or protocol not in fsspec.available_protocols():
            raise BadInput(
                f"bundles cannot come back through {protocol}://; name a shared folder, or a URL "
                "such as s3://bucket/nightly or gs://bucket/nightly"
            )
        try:
            fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            raise BadInput(
                f"{protocol}:// needs a driver beside k3repro, here and on every worker: {error}"
            ) from None
        with self._trying("opened"):
            self._store, self._root = fsspec.url_to_fs(url, use_listings_cache=False)

    def expect(self, job: Job) -> None:
        with self._trying("written"):
            self._store.makedirs(self._root, exist_ok=True)
            self._store.pipe_file(self._path(job, ".ticket"), b"")

    def stop_expecting(self, job: Job) -> None:
        self._remove(self._path(job, ".ticket"))

    def require_expected(self, job: Job) -> None:
        """On the worker, before hours are spent on a run that could not come back."""
        with self._trying("read"):
            expected = self._store.exists(self._path(job, ".ticket"))
        if not expected:
            raise InfrastructureError(
                f"the worker does not see this night's ticket in {self.url}: the night is over, "
                "or that place is not shared; mount it at the same path on every machine"
            )
        with self._trying("written"):
            self._store.pipe_file(self._path(job, PARTIAL_SUFFIX), b"")
        self._remove(self._path(job, PARTIAL_SUFFIX))

    def send(self, job: Job, folder: RunFolder) -> None:
        with TemporaryDirectory(prefix="k3repro-bundle-") as scratch:
            bundle = Path(scratch) / "bundle.zip"
            export_run(folder, bundle)
            with self._trying(f"given run {folder.run_id}, which stays on the worker"):
                self._store.put_file(str(bundle), self._path(job, PARTIAL_SUFFIX))
                self._store.mv(self._path(job, PARTIAL_SUFFIX), self._path(job, ".zip"))

    def receive(self, home: Path, job: Job) -> RunRecord | None:
        path = self._path(job, ".zip")
        with self._trying("read"):
            arrived = self._store.exists(path)
        return self._import(home, path) if arrived else None

    def receive_late(self, home: Path) -> None:
        """Keep the runs that came after their night had ended. Other homes' bundles stay."""
        with self._trying("read"):
            paths = (
                self._store.ls(self._root, detail=False) if self._store.exists(self._root) else []
            )
        for path in paths:
            named = _BUNDLE.fullmatch(path.rpartition("/")[2])
            if named and (home / "nights" / named["night"]).is_dir():
                try:
                    run_id = self._import(home, path).run_id
                    log.info("Run %s came too late for its night. It is stored, unjudged.", run_id)
                except InfrastructureError as error:
                    log.warning("%s", error)

    def _import(self, home: Path, path: str) -> RunRecord:
        with TemporaryDirectory(prefix="k3repro-bundle-") as scratch:
            bundle = Path(scratch) / path.rpartition("/")[2]
            with self._trying("read"):
                self._store.get_file(path, str(bundle))
            try:
                run_id = import_bundle(home, bundle).run_id
            except BadInput as error:
                cause = str(error).replace(f"{scratch}/", "")
                raise InfrastructureError(f"{cause}. The bundle stays in {self.url}") from None
        run = RunFolder(home / "runs" / run_id).read()
        self._remove(path)
        return run

    def _path(self, job: Job, suffix: str) -> str:
        return f"{self._root.rstrip('/')}/{job.night}.{job.name}{suffix}"

    def _remove(self, path: str) -> None:
        try:
            with self._trying("tidied"), suppress(FileNotFoundError):
                self._store.rm_file(path)
        except InfrastructureError as error:
            log.warning("%s", error)

    @contextmanager
    def _trying(self, done: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each driver has errors of its own.
            cause = redact_text(f"{type(error).__name__}: {error}")
            raise InfrastructureError(
                f"the exchange {self.url} cannot be {done}: {cause}"
            ) from None
