"""Server-sent events, as the HTML standard defines them."""

LONGEST_EVENT_BYTES = 2**20
_BOM = b"\xef\xbb\xbf"
_CR, _LF = b"\r\n"


class NamedEvent(bytes):
    """The data of an event whose type is not the default, `message`."""

    name: bytes


class EventTooLong(Exception):
    """A line or an event that does not end would otherwise fill the memory."""


class EventParser:
    """Turns a body that arrives in arbitrary pieces into the data of each whole event."""

    def __init__(self, longest_bytes: int = LONGEST_EVENT_BYTES) -> None:
        self._longest_bytes = longest_bytes
        self._partial_line = bytearray()
        self._data = bytearray()
        self._name = b""
        self._after_cr = False
        self._between_events = True

    def feed(self, piece: bytes) -> list[bytes]:
        # Nearly every piece is exactly one event of one line.
        if self._between_events and piece[:6] == b"data: " and piece[-2:] == b"\n\n":
            data = piece[6:-2]
            if _LF not in data and _CR not in data:
                return [data]
        events = [event for line in self._lines(piece) if (event := self._add(line)) is not None]
        if len(self._partial_line) + len(self._data) > self._longest_bytes:
            raise EventTooLong(f"an event is longer than {self._longest_bytes:,} bytes")
        self._between_events = not (
            self._partial_line or self._data or self._name or self._after_cr
        )
        return events

    def _lines(self, piece: bytes) -> list[bytes]:
        if not piece:
            return []
        if self._after_cr:  # A CRLF may be split between two pieces.
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        if _CR in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = piece.split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += rest
        return lines

    def _add(self, line: bytes) -> bytes | None:
        if line:
            field, _, value = line.removeprefix(_BOM).partition(b":")
            if field == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif field == b"event":
                self._name = value.removeprefix(b" ")
            return None
        data, name = self._data, self._name
        self._data, self._name = bytearray(), b""
        if not data:
            return None
        if name in (b"", b"message"):
            return bytes(data[:-1])
        event = NamedEvent(data[:-1])
        event.name = name
        return event
