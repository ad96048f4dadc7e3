"""plotly.js, as the `plotly` package ships it, made ready to go into a page."""

import base64
import functools
import gzip
import hashlib
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path


@dataclass(frozen=True)
class Library:
    packed: str
    """Gzip in Base64, which is two fifths of its size."""
    policy_hash: str
    notice: str


@functools.cache
def plotly_js() -> Library:
    package = distribution("plotly")
    path = Path(str(package.locate_file("plotly/package_data/plotly.min.js")))
    source = path.read_text(encoding="utf-8")
    banner = source[: source.index("*/")].replace("*", "").strip("/ \n")
    return Library(
        packed=base64.b64encode(gzip.compress(source.encode(), 5, mtime=0)).decode(),
        policy_hash=policy_hash(source),
        notice=f"{banner}\n\n{package.read_text('licenses/LICENSE.txt') or ''}",
    )


def policy_hash(script: str) -> str:
    """How a Content-Security-Policy names the one script with this text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
