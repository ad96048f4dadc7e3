"""Server-sent events, as the HTML standard defines them."""

_BOM = b"\xef\xbb\xbf"


class EventParser:
    """Turns a body that arrives in arbitrary pieces into the data of each whole event."""

    def __init__(self) -> None:
        self._partial_line = b""
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, piece: bytes) -> list[bytes]:
        if not piece:
            return []
        if self._after_cr:  # A CRLF may be split between two pieces.
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, self._partial_line = (self._partial_line + piece).split(b"\n")
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append(b"\n".join(self._data))
                    self._data = []
                continue
            name, _, value = line.partition(b":")
            if name in (b"data", _BOM + b"data"):
                self._data.append(value.removeprefix(b" "))
        return events
