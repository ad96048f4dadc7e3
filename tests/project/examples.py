"""The examples in the README and the guides."""

import re
import shlex
from dataclasses import dataclass
from textwrap import dedent

from tests.support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/**/*.md"))]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)


@dataclass(frozen=True)
class Example:
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {' '.join(self.text.split())[:70]}"


def blocks(*languages):
    found = (
        Example(page.stem, language, dedent(text))
        for page in PAGES
        for language, text in _FENCE.findall(page.read_text())
    )
    return [block for block in found if not languages or block.language in languages]


def example(language, holding):
    """The text of the one block in that language that holds those words."""
    (found,) = (block.text for block in blocks(language) if holding in block.text)
    return found


def commands():
    """Each on one line, without its comment. A block with no language is taken for a shell's."""
    for block in blocks("sh", ""):
        for line in re.split(r"\n| && ", block.text.replace("\\\n", " ")):
            if shlex.split(line, comments=True):
                yield Example(block.page, "sh", " ".join(line.partition(" # ")[0].split()))
    for page in PAGES:
        for line in re.findall(r'`(k3repro query (?:"[^`]+"|[a-z_]+))`', page.read_text()):
            yield Example(page.stem, "sh", " ".join(line.split()))
