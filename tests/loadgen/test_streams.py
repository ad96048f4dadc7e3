"""What servers and proxies send, and what the load generator makes of it."""

import gzip
import itertools
import ssl
import subprocess

import pytest

from k3repro.engines.openai.stream import CHAT
from k3repro.engines.registry import parse_address
from k3repro.engines.sglang.stream import GENERATE
from k3repro.loadgen.address import Address, split_url
from k3repro.loadgen.dialect import Request
from k3repro.loadgen.load import Load
from tests.doubles.scripted_server import (
    CHUNKED,
    HEAD,
    KEEP_OPEN,
    chunk,
    delta,
    events,
    generated,
    serving,
    usage,
)

REQUEST = Request(3, 6, b"{}")
BODY = events(generated(3), generated(6, last=True))
DONE = events("[DONE]")
TEXT, END = delta(content="a"), delta("length")


def answer(pieces, dialect=GENERATE):
    with serving(lambda body: pieces) as server:
        (record,) = Load(split_url(server.url), dialect, [REQUEST], 1, 30).run()
    return record


def head(*lines, status=200):
    return "\r\n".join([f"HTTP/1.1 {status} X", *lines, "", ""]).encode()


WHOLE = {
    "closed": [HEAD, BODY, DONE],
    "no [DONE]": [CHUNKED, chunk(BODY), chunk(b"")],
    "counted": [head(f"Content-Length: {len(BODY)}"), BODY],
    "left open": [CHUNKED, chunk(BODY + DONE), KEEP_OPEN],
    "early hints": [head("Content-Encoding: br", status=103), HEAD, BODY],
    "gzip": [head("Content-Encoding: gzip"), gzip.compress(BODY)],
    "pings": [HEAD, b"\xef\xbb\xbf: hi\n\nevent: ping\ndata: now\n\ndata:\n\ndata: {}\n\n", BODY],
    "lines": [HEAD, BODY.replace(b", ", b",\ndata: ").replace(b"\n", b"\r\n")],
}
BROKEN = [
    ("cut", [CHUNKED, chunk(BODY)]),
    ("cut", []),
    ("error event: busy", [HEAD, b"event: error\ndata: busy\n\n", KEEP_OPEN]),
    ("not a stream: <html>", [head("Content-Length: 6"), b"<html>"]),
    ('not a stream: {"text"', [HEAD, b'{"text": "a"}']),
    ("HTTP 307: redirected to /new", [head("Location: /new", "Content-Length: 0", status=307)]),
    ("compressed with br", [head("Content-Encoding: br"), b"x"]),
    ("malformed HTTP", [b"SSH-2.0\r\n"]),
    ("malformed HTTP: the headers", [HEAD[:-4], b"x" * 2**21]),
    ("malformed stream: an event is longer", [HEAD, b"data: ", b"x" * 2**21]),
]


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_answer_in_any_wrapping(name):
    record = answer(WHOLE[name])
    assert (record.error, record.chunk_tokens) == (None, (3, 3))


@pytest.mark.parametrize(("reason", "pieces"), BROKEN, ids=[reason for reason, _ in BROKEN])
def test_anything_else_fails_with_its_reason(reason, pieces):
    assert answer(pieces).error.startswith(reason)


@pytest.mark.parametrize(
    ("stream", "tokens"),
    [
        ([TEXT, TEXT, END, usage(6)], (3, 3)),
        ([TEXT, TEXT, delta("length", 6)], (3, 3)),
        ([TEXT, TEXT, TEXT, END, usage(2)], (1, 1)),
        ([delta(count=1, content="a"), delta(count=2), delta("length", 6, content="a"), usage(6)], (1, 1, 4)),
        ([delta(reasoning_content="a"), delta(reasoning="a"), delta(tool_calls=[{}]), END, usage(6)], (2, 2, 2)),
    ],
)  # fmt: skip
def test_chat_counts_the_usage_and_times_the_output(stream, tokens):
    opening = events(delta(role="assistant", content="", count=0), delta())
    record = answer([HEAD, opening, 0.05, events(*stream)], CHAT)
    assert (record.error, record.chunk_tokens) == (None, tokens)
    assert len(record.chunk_times_s) == len(tokens) and record.ttft_ms >= 50


@pytest.mark.parametrize(
    ("stream", "reason"),
    [
        ([TEXT, END], "no usage"),
        ([TEXT, usage(3)], "cut"),
        ([TEXT, delta("abort"), usage(6)], "aborted"),
        ([TEXT, {"error": {"message": "lost"}}], "error event: lost"),
        ([TEXT, {"object": "error", "message": "lost"}], "error event: lost"),
    ],
)
def test_a_broken_chat_fails(stream, reason):
    assert answer([HEAD, events(*stream), DONE], CHAT).error.startswith(reason)


@pytest.mark.parametrize("second", [[7, 8, 9], [9]], ids=["cumulative", "incremental"])
def test_the_output_can_be_kept(second):
    stream = events(generated(0), generated(2, ids=[7, 8]), generated(3, True, second))
    with serving(lambda body: [HEAD, stream]) as server:
        load = Load(split_url(server.url), GENERATE, [REQUEST], 1, 30, keep_output=True)
        load.run()
    assert load.outputs == {0: [7, 8, 9]}


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/generate"])
def test_a_url_may_hold_the_api_s_path(path):
    address = parse_address(f"http://[::1]:81/llm{path}")
    assert (address.authority, address.target(CHAT.path)) == ("[::1]:81", f"/llm{CHAT.path}")


@pytest.mark.slow
def test_https_keeps_its_connections_and_outlives_a_closed_one(tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setattr(Address, "tls", ssl.create_default_context(cafile=tmp_path / "cert"))
    numbers = itertools.count()

    def script(body):
        yield CHUNKED + chunk(BODY + DONE) + chunk(b"")
        yield 0.02 if next(numbers) == 2 else KEEP_OPEN

    with serving(script, tls=tls) as server:
        records = Load(split_url(server.url), GENERATE, [REQUEST] * 6, 1, 30).run()
    assert [record.error for record in records] == [None] * 6
    assert (len(server.seen), len({port for *_, port in server.seen})) == (6, 2)
