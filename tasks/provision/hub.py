"""Downloading a model from Hugging Face into the cache."""

import contextlib
import logging
import re
from pathlib import Path

from huggingface_hub import errors, snapshot_download
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils.tqdm import disable_progress_bars

from k3repro.core.errors import BadInput, DownloadError
from k3repro.core.files import write_atomically
from k3repro.core.paths import cache_dir
from k3repro.core.progress import format_size, step

# What the engine reads: weights, configuration, tokenizer and remote code, all at the top level.
MODEL_FILES = ("*.safetensors", "*.json", "*.py", "*.model", "*.tiktoken", "*.jinja", "merges.txt")


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision))


def download(repo: str, revision: str) -> Path:
    """The snapshot's folder, whose name is its commit. A cached commit needs no network."""
    models = cache_dir() / "models"
    root = models / repo_folder_name(repo_id=repo, repo_type="model")
    # The hub's cache cannot tell a whole snapshot from an interrupted one, so a marker does.
    snapshot = root / "snapshots" / revision
    if is_commit(revision) and _marker(snapshot).exists() and snapshot.is_dir():
        return snapshot

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with step(f"Downloading {repo} at {revision}", lambda: format_size(_size_bytes(root))):
            snapshot = Path(
                snapshot_download(
                    repo,
                    revision=revision,
                    cache_dir=models,
                    allow_patterns=list(MODEL_FILES),
                    ignore_patterns=["*/*"],
                )
            )
    except errors.GatedRepoError:
        raise BadInput(f"{repo} is gated: accept its terms, and set HF_TOKEN") from None
    except errors.RepositoryNotFoundError:
        raise BadInput(
            f"Hugging Face has no model {repo}; for a private one, set HF_TOKEN"
        ) from None
    except errors.RevisionNotFoundError:
        raise BadInput(f'{repo} has no revision "{revision}"; correct model.revision') from None
    except Exception as error:  # The hub raises its own, its HTTP client's and its Xet client's.
        cause = str(error).strip().partition("\n")[0]
        raise DownloadError(
            f"{repo} could not be downloaded: {cause}\n"
            "Run again to go on from where it stopped, or name a folder with --set model.path=DIR"
        ) from error
    write_atomically(_marker(snapshot), b"")
    return snapshot


def _marker(snapshot: Path) -> Path:
    return snapshot.parent.parent / f"k3repro-whole-{snapshot.name}"


def _size_bytes(root: Path) -> int:
    total = 0
    for blob in root.glob("blobs/*"):
        with contextlib.suppress(FileNotFoundError):  # A finished file is renamed.
            total += blob.stat().st_size
    return total
