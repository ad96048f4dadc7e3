"""Finding the marked blocks in the hand-written pages, and filling them."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from k3repro.cli.main import cli
from tools.manual import columns, commands, keys
from tools.manual.markdown import Block

_FOLDER = Path(__file__).parents[2] / "docs" / "reference"
_START = r"^<!-- generated: ([^\n]+) -->$"
# A block whose end is missing must not swallow the prose up to the next block's end.
_BLOCK = re.compile(rf"{_START}(?:(?!^<!-- generated: ).)*?^<!-- end -->$", re.M | re.S)

Pages = Mapping[Path, str]


def reference_pages() -> dict[Path, str]:
    return {path: path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.md"))}


def generate(pages: Pages) -> tuple[dict[Path, str], list[str]]:
    """The pages as they should be, and all that is wrong."""
    blocks = commands.blocks(cli) | keys.blocks(keys.FILES, _headings(pages))
    return filled(pages, blocks | columns.blocks(columns.schema(), columns.descriptions()))


def filled(pages: Pages, blocks: Mapping[str, Block]) -> tuple[dict[Path, str], list[str]]:
    """Each block must stand in the pages once, so that a new command or spec cannot be missed."""

    def fill(found: re.Match[str]) -> str:
        if not (block := blocks.get(found[1])):
            return found[0]
        return f"<!-- generated: {found[1]} -->\n\n{block.text}\n\n<!-- end -->"

    used = Counter(name for text in pages.values() for name in _BLOCK.findall(text))
    problems = [problem for block in blocks.values() for problem in block.problems]
    problems += (f'nothing generates "{name}"; remove it' for name in used if name not in blocks)
    problems += (
        f"`<!-- generated: {name} -->` and its `<!-- end -->` must stand in the pages once"
        for name in blocks
        if used[name] != 1
    )
    return {path: _BLOCK.sub(fill, text) for path, text in pages.items()}, problems


def _headings(pages: Pages) -> dict[str, str]:
    """The hand-written heading above each block."""
    above, heading = {}, ""
    for text in pages.values():
        for title, name in re.findall(rf"^##+ (.+)$|{_START}", text, re.M):
            if name:
                above[name] = heading
            heading = title or heading
    return above
