"""Fetch the uv that uv.lock pins, with the standard library alone.

Usage: python3 tools/get_uv.py DESTINATION

A fresh machine may have neither pip nor venv (Debian packages them apart), so this takes the
binary straight out of uv's wheel.
"""

import hashlib
import io
import platform
import sys
import urllib.request
import zipfile
from pathlib import Path

LOCK = Path(__file__).parent.parent / "uv.lock"


def locked_wheel() -> dict[str, str]:
    try:
        import tomllib
    except ImportError:
        sys.exit("k3repro needs Python 3.11 or later. Name one: make PYTHON=python3.11")

    packages = tomllib.loads(LOCK.read_text())["package"]
    wheels: list[dict[str, str]] = next(p for p in packages if p["name"] == "uv")["wheels"]
    for wheel in wheels:
        if "manylinux" in wheel["url"] and wheel["url"].endswith(f"_{platform.machine()}.whl"):
            return wheel
    sys.exit(f"uv.lock has no uv for {platform.machine()}. Name your own: make UV=/path/to/uv")


def main(destination: Path) -> None:
    wheel = locked_wheel()
    print(f"Fetching {wheel['url'].rpartition('/')[2]}", file=sys.stderr)
    try:
        with urllib.request.urlopen(wheel["url"], timeout=180) as response:
            data = response.read()
    except OSError as error:
        sys.exit(f"Could not fetch uv: {error}. If you have uv, name it: make UV=/path/to/uv")
    if f"sha256:{hashlib.sha256(data).hexdigest()}" != wheel["hash"]:
        sys.exit("The uv that was downloaded does not match its hash in uv.lock.")

    archive = zipfile.ZipFile(io.BytesIO(data))
    binary = next(name for name in archive.namelist() if name.endswith("/scripts/uv"))
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_suffix(".partial")
    partial.write_bytes(archive.read(binary))
    partial.chmod(0o755)
    partial.replace(destination)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
