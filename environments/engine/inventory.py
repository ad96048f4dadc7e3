"""Job: what is really installed in this interpreter.

Only files are read. Importing torch takes seconds, and importing AITER compiles and needs a GPU.
"""

import ast
import contextlib
import json
import os
import platform
import re
from importlib import metadata, util
from pathlib import Path

from . import job

_UNREADABLE = (OSError, ValueError, KeyError, TypeError, SyntaxError)

# The engine's own, and those of the libraries under it.
_DECIDES_SPEED = re.compile(
    r"(SGLANG|SGL|VLLM|AITER|ROCM|ROCR|ROC|HSA|HIP|NCCL|RCCL|CUDA|CUBLAS|CUDNN|NVSHMEM|HIPBLASLT"
    r"|ROCBLAS|MIOPEN|FLYDSL|FLASHINFER|TRITON|TORCH|TORCHINDUCTOR|PYTORCH|OMP)_"
    r"|GPU_(MAX_|ARCHS)|AMD_(DIRECT_|SERIALIZE_|LOG_)"
)
# These say where things are at one site. They may be private, and equal runs differ in them.
_SITE_NAME = re.compile(
    r"_(IFNAME|HCA|GID_INDEX|COMM_ID|HOSTID|VISIBLE_DEVICES|SERVICE|PORT)(_|$)"
    r"|_(IPS?|ADDR|ADDRESS|ADDR_RANGE|HOST|HOSTNAME|URL|ENDPOINT)$"
    # The engine's own folders stay, since they choose its tuned kernels.
    r"|^(?!SGLANG_|VLLM_|AITER_).*_(DIR|DIRECTORY|HOME|PATH|FILE)$"
)
_SITE_VALUE = re.compile(r"://|\d+\.\d+\.\d+\.\d+|::|(:[0-9a-f]{1,4}){7}", re.IGNORECASE)


def inventory() -> dict[str, object]:
    packages = _packages()
    return {
        "python": platform.python_version(),
        "packages": packages,
        "versions": _versions(packages),
        "variables": {
            name: value
            for name, value in sorted(os.environ.items())
            if _DECIDES_SPEED.match(name)
            and not _SITE_NAME.search(name)
            and (name.endswith("_VERSION") or not _SITE_VALUE.search(value))
        },
    }


def _packages() -> dict[str, str]:
    packages: dict[str, str] = {}
    for found in metadata.distributions():
        # An image's layers can leave a metadata folder behind that is empty or half removed.
        with contextlib.suppress(*_UNREADABLE):
            fields = found.metadata
            if "Name" in fields and "Version" in fields:
                # Where a package is on the path twice, the first is the one that gets imported.
                packages.setdefault(fields["Name"], fields["Version"])
    packages.pop("k3repro-engine", None)
    return packages


def _versions(packages: dict[str, str]) -> dict[str, str]:
    torch, aiter = _torch_build(), _folder("aiter")
    # PyPI's `aiter` is an unrelated library, and has no compiler.
    is_amds = aiter is not None and (aiter / "jit").is_dir()
    aiter_version = packages.get("amd-aiter") or packages.get("amd_aiter")
    versions = {
        "rocm": (_rocm_release() or torch.get("rocm") or torch["hip"]) if "hip" in torch else None,
        "cuda": torch.get("cuda"),
        "aiter": aiter_version or (packages.get("aiter") if is_amds else None),
        # A day-0 build is a branch, with the version string of the release before it.
        "aiter_commit": _commit(aiter) if is_amds else None,
        "sglang_commit": _commit(_folder("sglang")),
    }
    return {name: version for name, version in versions.items() if version}


def _folder(package: str) -> Path | None:
    with contextlib.suppress(ImportError, *_UNREADABLE):
        spec = util.find_spec(package)
        if spec and spec.origin:
            return Path(spec.origin).parent
    return None


def _torch_build() -> dict[str, str]:
    """The text constants of torch/version.py, which name the toolkit that torch runs on."""
    folder = _folder("torch")
    constants = {}
    with contextlib.suppress(*_UNREADABLE):
        for line in ast.parse(file_text(folder / "version.py") if folder else "").body:
            match line:
                case ast.Assign([ast.Name(name)], ast.Constant(str(value))):
                    constants[name] = value
                case ast.AnnAssign(ast.Name(name), _, ast.Constant(str(value))):
                    constants[name] = value
    return constants


def _rocm_release() -> str:
    """torch names HIP's build, such as 7.2.26015, and not the release that it is part of."""
    return file_text(Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / ".info" / "version")


def _commit(package: Path | None) -> str | None:
    """Of the checkout that a package is imported from. Images often lack git, or it refuses."""
    if package is None:
        return None
    if package.parent.name in ("site-packages", "dist-packages"):
        return _installed_commit(package)
    # AITER's package is at the top of its repository, and SGLang's is under python/.
    root = package.parent.parent if package.parent.name == "python" else package.parent
    head = file_text(root / ".git" / "HEAD")
    if head.startswith("ref: "):
        ref = head.removeprefix("ref: ")
        packed = re.search(
            rf"^(\w+) {re.escape(ref)}$", file_text(root / ".git" / "packed-refs"), re.M
        )
        head = file_text(root / ".git" / ref) or (packed[1] if packed else "")
    return head if re.fullmatch(r"[0-9a-f]{40,64}", head) else None


def _installed_commit(package: Path) -> str | None:
    """pip notes the commit when it installs from a repository's address."""
    for note in package.parent.glob(f"*{package.name}-*.dist-info/direct_url.json"):
        with contextlib.suppress(*_UNREADABLE):
            return str(json.loads(file_text(note))["vcs_info"]["commit_id"])
    return None


def file_text(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


if __name__ == "__main__":
    job.run(inventory)
