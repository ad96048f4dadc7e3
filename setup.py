"""Refuses to build a package that would lack one of the five top-level folders.

They reach the package through links in src/k3repro. A clone made without symlink support turns
each link into a small text file, and setuptools would then build a hollow wheel without a word.
"""

from pathlib import Path

from setuptools import setup

FOLDERS = ("flows", "tasks", "environments", "expectations", "warehouse")
PACKAGE = Path(__file__).parent / "src" / "k3repro"

missing = [name for name in FOLDERS if not (PACKAGE / name / "__init__.py").is_file()]
if missing:
    raise SystemExit(
        f"k3repro cannot be built: src/k3repro lacks {', '.join(missing)}. Each must be a link to "
        "the top-level folder of that name; clone again with `git clone -c core.symlinks=true`."
    )

setup()
