"""Connections that are kept, on plain HTTP."""

import itertools

from k3repro.engines.sglang.stream import GENERATE
from k3repro.loadgen.address import split_url
from k3repro.loadgen.dialect import Request
from k3repro.loadgen.load import Load
from tests.doubles.scripted_server import CHUNKED, KEEP_OPEN, chunk, events, generated, serving

ANSWER = CHUNKED + chunk(events(generated(2, last=True), "[DONE]")) + chunk(b"")


def errors_and_connections(script, requests=6):
    with serving(script) as server:
        records = Load(
            split_url(server.url), GENERATE, [Request(1, 2, b"{}")] * requests, 1, 9
        ).run()
    assert len(server.seen) == requests
    return [record.error for record in records], len({port for *_, port in server.seen})


def test_a_stream_keeps_its_connection():
    assert errors_and_connections(lambda _: (ANSWER, KEEP_OPEN)) == ([None] * 6, 1)


def test_a_server_that_closes_without_saying_so_fails_no_request():
    assert errors_and_connections(lambda _: (ANSWER, 0.02)) == ([None] * 6, 6)


def test_a_request_that_a_keeping_server_drops_fails_and_is_not_sent_again():
    numbers = itertools.count()
    errors, _ = errors_and_connections(lambda _: () if next(numbers) == 3 else (ANSWER, KEEP_OPEN))
    assert [bool(error) for error in errors] == [False, False, False, True, False, False]
