"""A corpus's passages: the paragraphs of a text, or the prompt in each row of a data set."""

import re
from collections.abc import Iterator
from pathlib import Path

from k3repro.core.errors import BadInput
from k3repro.inputs.rows import column_name, is_json, json_values, parse_table
from k3repro.inputs.saved_text import decode

_KEYS = ("turns", "messages", "conversations", "prompt", "question", "text", "content", "value")
_EXPECTED = f"text under one of {', '.join(_KEYS[:6])}"
_NOT_USERS = ("system", "assistant", "gpt", "chatgpt", "bard", "bing", "model", "tool")


def parse_passages(path: Path, data: bytes) -> list[str]:
    """Each once, in the file's order."""
    texts = (text.strip() for text in _texts(path, decode(path, data)))
    # JSON can spell half of a surrogate pair, which no tokenizer takes.
    passages = dict.fromkeys(text.encode(errors="replace").decode() for text in texts if text)
    if not passages:
        raise BadInput(
            f"{path}: it holds no text; a corpus is paragraphs, or rows with {_EXPECTED}"
        )
    return list(passages)


def _texts(path: Path, text: str) -> Iterator[str]:
    suffix = path.suffix.casefold()
    if suffix in (".csv", ".tsv"):
        table = parse_table(path, text, lambda names: any(k in names for k in _KEYS), _EXPECTED)
        yield from (_prompt(row.cells) or "" for row in table.rows)
    elif suffix in (".json", ".jsonl", ".ndjson") or is_json(text):
        for where, value in json_values(path, text):
            if (prompt := _prompt(value)) is None:
                raise BadInput(f"{where}: expected {_EXPECTED}; mend or remove the row")
            yield prompt
    else:
        paragraphs = re.split(r"\n\s*\n", text.strip())
        yield from paragraphs if len(paragraphs) > 1 else text.split("\n")


def _prompt(value: object) -> str | None:
    """Of a conversation, what its user said first: later turns make no sense alone."""
    if isinstance(value, list):
        return next(filter(None, map(_prompt, value)), "")
    if not isinstance(value, dict):
        return value if isinstance(value, str) else None
    cells = {column_name(key): cell for key, cell in value.items() if cell is not None}
    if str(cells.get("role", cells.get("from"))).casefold() in _NOT_USERS:
        return ""
    return next((_prompt(cells[key]) for key in _KEYS if key in cells), None)
