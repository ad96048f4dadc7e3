"""Telling a silent server, and a stream that it has forgotten, from one that is only busy."""

from k3repro.loadgen.exchange import HttpExchange


class StallWatch:
    """Only tokens are signs of life. A proxy's keep-alives are not."""

    def __init__(self, timeout_s: float) -> None:
        self.open: dict[HttpExchange, int] = {}
        """Each with the tokens that it asked for."""
        self._timeout_s = timeout_s
        self._life_s = 0.0
        self._newest_answered_s = 0.0
        """When the newest request that has had a token was sent."""

    def add(self, exchange: HttpExchange, output_tokens: int) -> None:
        if not self.open:
            self._life_s = exchange.sent_s
        self.open[exchange] = output_tokens

    def remove(self, exchange: HttpExchange) -> None:
        del self.open[exchange]
        self._note(exchange)

    def server_is_silent(self, now_s: float) -> bool:
        """Also ends the streams that the server has left behind, or that it never ends."""
        for exchange in self.open:
            self._note(exchange)
        timeout = f"{self._timeout_s:g} s"
        if self.open and now_s - self._life_s > self._timeout_s:
            self.abandon_all(f"stalled: nothing came for {timeout}")
            return True
        for exchange, asked_tokens in self.open.items():
            times_s = exchange.answer.chunk_times_s
            if len(times_s) > 4 * asked_tokens + 1000:
                exchange.abandon("endless: the answer runs far past the tokens asked for")
            elif times_s and self._life_s - times_s[-1] > self._timeout_s:
                exchange.abandon(f"stalled: no token for {timeout}, while other streams went on")
            # A request may queue for long, but not behind one that was sent that much later.
            elif not times_s and self._newest_answered_s - exchange.sent_s > self._timeout_s:
                exchange.abandon(f"stalled: no token, while requests sent {timeout} later had some")
        return False

    def abandon_all(self, reason: str) -> None:
        for exchange in self.open:
            exchange.abandon(reason)

    def _note(self, exchange: HttpExchange) -> None:
        if times_s := exchange.answer.chunk_times_s:
            self._life_s = max(self._life_s, times_s[-1])
            self._newest_answered_s = max(self._newest_answered_s, exchange.sent_s)
