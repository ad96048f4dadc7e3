"""Asking Hugging Face about a model, and downloading it into k3repro's cache."""

import errno
import fnmatch
import logging
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import huggingface_hub as hf  # It loads each part on first use, which a cached model never makes.

from k3repro.core.errors import BadInput, DownloadError, InfrastructureError, K3ReproError
from k3repro.core.files import locked, write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.progress import format_size, log, step
from k3repro.core.secrets import REDACTED, redact_text
from k3repro.core.specs import is_commit
from k3repro.core.threads import in_parallel, within
from k3repro.weights import hub_cache, transfer
from k3repro.weights.meter import Meter
from k3repro.weights.shards import MODEL_FILES, is_shard

QUICK_ANSWER_S = 5.0
_PATIENT_ANSWER_S = 60.0
_STREAMS = 16
_MOVE_CACHE = "set K3REPRO_CACHE to a folder on another disk"


@dataclass(frozen=True)
class _File:
    """A mirror may list neither the size nor the name of the blob."""

    name: str
    url: str
    size_bytes: int | None
    blob: str | None


def resolve_revision(repo: str, revision: str) -> str:
    """The commit that a branch or a tag names now."""
    if is_commit(revision):
        return revision
    with _explained(repo, revision):
        return within(QUICK_ANSWER_S, lambda: _list(repo, revision))[0].name


def missing_bytes(repo: str, revision: str, expected_bytes: int | None) -> int:
    """What `download` would fetch, having checked that it may. Nothing is written."""

    def ask() -> tuple[Path, list[_File]]:
        snapshot, files = _list(repo, revision)
        _require_shards(repo, files)
        # Anyone may list a gated repository. Only asking for a file shows whether it can be read.
        hf.get_hf_file_metadata(next(file.url for file in files if is_shard(file.name)))
        return snapshot, files

    with _explained(repo, revision):
        snapshot, files = within(QUICK_ANSWER_S, ask)
        listed = all(file.size_bytes is not None for file in files)
        total_bytes = sum(file.size_bytes or 0 for file in files) if listed else expected_bytes or 0
        return max(0, total_bytes - sum(_held_bytes(snapshot, file) for file in files))


def download(repo: str, revision: str, part: hub_cache.Part = "whole") -> Path:
    """The snapshot's folder, whose name is its commit. A cached commit needs no network."""
    root = hub_cache.own_root(repo)
    cached = hub_cache.snapshot_in(root, revision)
    is_cached = hub_cache.holds(cached, "whole") or hub_cache.holds(cached, part)
    if is_cached and is_commit(revision):
        return cached
    try:
        with _explained(repo, revision):
            snapshot, files = within(_PATIENT_ANSWER_S, lambda: _list(repo, revision))
    except DownloadError:
        if not is_cached:
            raise
        log.warning("Hugging Face does not answer, so %s stays at %s", revision, cached.name)
        return cached

    _require_shards(repo, files)
    files = [file for file in files if part == "whole" or not is_shard(file.name)]
    with _explained(repo, revision):
        with locked(root / "k3repro.lock", f"Waiting for another download of {repo}"):
            title = repo if part == "whole" else f"the configuration of {repo}"
            _fetch_missing(snapshot, files, f"Downloading {title} at {revision}")
            hub_cache.mark(snapshot, part, [file.name for file in files])
        if not is_commit(revision):
            write_atomically(root / "refs" / revision, snapshot.name.encode())
    return snapshot


def _list(repo: str, revision: str) -> tuple[Path, list[_File]]:
    info = hf.HfApi().model_info(repo, revision=revision, files_metadata=True)
    commit = info.sha or revision
    if not is_commit(commit):
        raise ValueError("the answer names no commit")
    files = [
        _File(
            name=file.rfilename,
            url=hf.hf_hub_url(repo, file.rfilename, revision=commit),
            size_bytes=file.size,
            blob=file.lfs.sha256 if file.lfs else file.blob_id,
        )
        for file in info.siblings or []
        if "/" not in file.rfilename
        and any(fnmatch.fnmatchcase(file.rfilename, pattern) for pattern in MODEL_FILES)
    ]
    return hub_cache.snapshot_in(hub_cache.own_root(repo), commit), files


def _require_shards(repo: str, files: list[_File]) -> None:
    if not any(is_shard(file.name) for file in files):
        raise BadInput(f"{repo} holds no .safetensors weights; correct model.repo")


def _described(file: _File) -> _File:
    if file.size_bytes is not None and file.blob:
        return file
    metadata = hf.get_hf_file_metadata(file.url)
    return replace(file, size_bytes=metadata.size, blob=metadata.etag)


def _blob(snapshot: Path, file: _File) -> Path:
    is_hash = file.blob and re.fullmatch("[0-9a-f]{40,64}", file.blob)
    name = file.blob if is_hash else f"{snapshot.name}-{file.name}"
    return snapshot.parent.parent / "blobs" / str(name)


def _held_bytes(snapshot: Path, file: _File) -> int:
    blob = _blob(snapshot, file)
    whole_bytes = transfer.size_of(snapshot / file.name) or transfer.size_of(blob)
    if whole_bytes and file.size_bytes in (None, whole_bytes):
        return whole_bytes
    return transfer.size_of(transfer.partial_of(blob))


def _fetch_missing(snapshot: Path, files: list[_File], title: str) -> None:
    snapshot.mkdir(parents=True, exist_ok=True)
    (snapshot.parent.parent / "blobs").mkdir(exist_ok=True)
    files = in_parallel(lambda file, _: _described(file), files, _STREAMS)
    # Files with the same content share one blob.
    blobs = {_blob(snapshot, file): file for file in files}
    meter = Meter(
        sum(file.size_bytes or 0 for file in blobs.values()),
        {file.name: _held_bytes(snapshot, file) for file in blobs.values()},
    )
    needed_bytes = meter.total_bytes - sum(meter.done_bytes.values())
    if needed_bytes > (free_bytes := shutil.disk_usage(snapshot).free):
        raise InfrastructureError(
            f"{cache_dir()} has {format_size(free_bytes)} free, but the download needs "
            f"{format_size(needed_bytes)}; make room, or {_MOVE_CACHE}"
        )

    def fetch(blob: Path, abandoned: threading.Event) -> None:
        file = blobs[blob]

        def report(done_bytes: int) -> None:
            meter.done_bytes[file.name] = done_bytes

        transfer.fetch(file.url, blob, file.size_bytes, report, abandoned)

    if missing := [
        blob
        for blob, file in blobs.items()
        if not blob.exists() or file.size_bytes not in (None, blob.stat().st_size)
    ]:
        with step(title, meter.__str__):
            in_parallel(fetch, missing, _STREAMS)
    for file in files:
        link, target = snapshot / file.name, Path("../../blobs", _blob(snapshot, file).name)
        if not link.is_symlink() or link.readlink() != target:
            link.unlink(missing_ok=True)
            link.symlink_to(target)


@contextmanager
def _explained(repo: str, revision: str) -> Iterator[None]:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except K3ReproError:
        raise
    except Exception as error:  # The hub raises its own, its HTTP client's and the disk's.
        # Not chained: the original may quote the token, or a signed address.
        raise _explain(error, repo, revision) from None


def _explain(error: Exception, repo: str, revision: str) -> K3ReproError:
    from huggingface_hub import errors

    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return BadInput(f"{repo} is gated: accept its terms, and set HF_TOKEN")
    if isinstance(error, errors.RevisionNotFoundError):
        return BadInput(f'{repo} has no revision "{revision}"; correct its `revision`')
    if status == 401 and hf.get_token():
        return BadInput(
            f"Hugging Face does not accept the token for {repo}; "
            "set HF_TOKEN to a valid one, or unset it for a public model"
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return BadInput(f"Hugging Face has no model {repo}; for a private one, set HF_TOKEN")
    if status in (401, 403):
        return BadInput(
            f"Hugging Face refuses access to {repo} (HTTP {status}); "
            "set HF_TOKEN to a token that may read it"
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return BadInput(
            f"{repo} at {revision} is not cached, and HF_HUB_OFFLINE is set; "
            "unset it, or name a folder with --set model.path=DIR"
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return InfrastructureError(
            f"The disk of {cache_dir()} is full; make room and run again, or {_MOVE_CACHE}"
        )
    if isinstance(error, OSError) and error.errno:
        return InfrastructureError(
            f"{error.filename or cache_dir()} cannot be written: {error.strerror}; {_MOVE_CACHE}"
        )
    cause = re.sub(r"\?\S+", "", str(error).strip().partition("\n")[0]) or type(error).__name__
    if token := hf.get_token():
        cause = cause.replace(token, REDACTED)
    return DownloadError(
        f"{repo} could not be downloaded: {redact_text(cause)}; check the network and run again, "
        "which keeps what has arrived, or name a folder with --set model.path=DIR"
    )
