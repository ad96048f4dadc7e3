"""The report without its charts, as Markdown."""

from collections.abc import Iterator

from k3repro.analysis.report.blocks import Block, Cards, Code, Detail, Lead, Notes, Prices
from k3repro.analysis.report.contents import Report
from k3repro.analysis.summary import escaped, markdown_table
from k3repro.analysis.table import Table
from k3repro.core.inert import inert

FIRST_LINE = "<!-- Written by k3repro report. -->"


def as_markdown(report: Report) -> str:
    parts = [FIRST_LINE, f"# {escaped(report.title)}", *map(escaped, report.runs)]
    for section in report.sections:
        if body := [part for block in section.blocks for part in _parts(block)]:
            parts += [f"## {section.title}", *body]
    return "\n\n".join(parts) + "\n"


def _parts(block: Block) -> Iterator[str]:
    if isinstance(block, Notes | Table | Code) and block.title:
        yield f"### {escaped(block.title)}"
    match block:
        case str():
            yield escaped(block)
        case Lead():
            yield f"**{escaped(block.text)}**"
        case Notes():
            yield "\n".join(f"- {escaped(line)}" for line in block.lines)
        case Table():
            yield markdown_table(block)
        case Cards() | Detail():
            yield from _parts(block.table)
        case Prices():
            yield from (part for _, table in block.rankings for part in _parts(table))
        case Code():
            # Indented, because the text could close a fence.
            yield "\n".join(f"    {inert(line)}" for line in block.text.splitlines())
