"""Outside text, made harmless to whatever shows it."""

import re

# Terminal controls, the marks that reorder or break a line, and halves of surrogate pairs, which
# cannot be written at all.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """With each control character spelt out, as `\\x1b`. Tabs and line feeds stay."""
    return _ACTIVE.sub(lambda found: _spelt(ord(found[0])), text)


def _spelt(code: int) -> str:
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
