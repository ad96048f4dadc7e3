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


def inventory() -> dict[str, object]:
    packages = _packages()
    return {
        "python": platform.python_version(),
        "packages": packages,
        "versions": _versions(packages),
        "variables": {
            name: value
            for name, value in sorted(os.environ.items())
            if name.startswith(("SGLANG_", "AITER_"))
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
        for line in ast.parse(_text(folder / "version.py") if folder else "").body:
            match line:
                case ast.Assign([ast.Name(name)], ast.Constant(str(value))):
                    constants[name] = value
                case ast.AnnAssign(ast.Name(name), _, ast.Constant(str(value))):
                    constants[name] = value
    return constants


def _rocm_release() -> str:
    """torch names HIP's build, such as 7.2.26015, and not the release that it is part of."""
    return _text(Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / ".info" / "version")


def _commit(package: Path | None) -> str | None:
    """Of the checkout that a package is imported from. Images often lack git, or it refuses."""
    if package is None:
        return None
    if package.parent.name in ("site-packages", "dist-packages"):
        return _installed_commit(package)
    # AITER's package is at the top of its repository, and SGLang's is under python/.
    root = package.parent.parent if package.parent.name == "python" else package.parent
    head = _text(root / ".git" / "HEAD")
    if head.startswith("ref: "):
        ref = head.removeprefix("ref: ")
        packed = re.search(rf"^(\w+) {re.escape(ref)}$", _text(root / ".git" / "packed-refs"), re.M)
        head = _text(root / ".git" / ref) or (packed[1] if packed else "")
    return head if re.fullmatch(r"[0-9a-f]{40,64}", head) else None


def _installed_commit(package: Path) -> str | None:
    """pip notes the commit when it installs from a repository's address."""
    for note in package.parent.glob(f"*{package.name}-*.dist-info/direct_url.json"):
        with contextlib.suppress(*_UNREADABLE):
            return str(json.loads(_text(note))["vcs_info"]["commit_id"])
    return None


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


if __name__ == "__main__":
    job.run(inventory)
