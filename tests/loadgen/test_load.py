"""When requests go, when a load ends, and what it sees of itself."""

import ctypes
import gc
import threading

import pytest

from k3repro.core.headroom import client_limit
from k3repro.core.metrics import cell_metrics
from k3repro.engines.sglang.stream import GENERATE
from k3repro.loadgen.address import split_url
from k3repro.loadgen.dialect import Request
from k3repro.loadgen.load import Load
from tests.doubles.scripted_server import HEAD, KEEP_OPEN, events, generated, serving


def request(kind="quick", **fields):
    return Request(1, 2, f'"{kind}"'.encode(), **fields)


def script(kind):
    yield HEAD
    if kind in ("stuck", "slow"):
        yield events(generated(1))
    if kind == "stuck":
        yield KEEP_OPEN
        return
    while kind == "pings":
        yield from (b": alive\n\n" + events(generated(0)), 0.02)
    yield from (0.5 if kind == "slow" else 0.05, events(generated(2, last=True), "[DONE]"))


@pytest.fixture
def url():
    with serving(script) as server:
        yield server.url


def test_arrivals_go_by_the_clock_and_turns_follow(url):
    requests = [request("slow", arrival_s=0.0), request(follows=True, shared_tokens=5)]
    first, turn, other = Load(
        split_url(url), GENERATE, [*requests, request(arrival_s=0.02)], None, 30
    ).run()
    assert [record.scheduled_s for record in (first, turn, other)] == [0, None, 0.02]
    assert 0.02 <= other.sent_s < first.finished_s <= turn.sent_s
    assert turn.shared_tokens == 5


def test_a_turn_waits_although_a_stream_is_free(url):
    first, turn = Load(split_url(url), GENERATE, [request(), request(follows=True)], 2, 30).run()
    assert first.finished_s <= turn.sent_s


def test_a_quiet_gap_is_no_stall(url):
    load = Load(
        split_url(url), GENERATE, [request(arrival_s=0.0), request(arrival_s=1.0)], None, 0.6
    )
    assert [record.error for record in load.run()] == [None, None]


def test_keep_alives_are_no_sign_of_life(url):
    load = Load(split_url(url), GENERATE, [request("pings")] * 3, 1, 0.2)
    assert [record.error[:7] for record in load.run()] == ["stalled"] and load.stalled


def test_streams_that_are_left_behind_fail_alone(url):
    load = Load(
        split_url(url), GENERATE, [request("stuck"), request("pings"), *[request()] * 24], 3, 0.6
    )
    assert [(record.error or "")[:7] for record in load.run()] == ["stalled"] * 2 + [""] * 24
    assert not load.stalled


def test_a_deadline_fails_what_is_in_flight(url):
    requests = [request("stuck", arrival_s=0.0), request(arrival_s=600.0)]
    load = Load(split_url(url), GENERATE, requests, None, 30, deadline_s=0.2)
    assert [record.error[:8] for record in load.run()] == ["deadline"] and load.timed_out


def test_stop_keeps_what_has_ended_and_the_collector_is_back():
    def stopping(kind):
        if kind == "stuck":
            collecting.append(gc.isenabled())
            load.stop()
        return script(kind)

    collecting = []
    with serving(stopping) as server:
        load = Load(
            split_url(server.url), GENERATE, [request(), request("stuck"), request()], 1, 30
        )
        assert [record.error for record in load.run()] == [None]
    assert collecting == [False] and gc.isenabled()


def test_a_pile_up_names_the_client(url, monkeypatch):
    monkeypatch.setattr("k3repro.loadgen.load.most_connections", lambda: 2)
    records = Load(split_url(url), GENERATE, [request(arrival_s=0.0)] * 3, None, 30).run()
    assert [(record.error or "")[:12] for record in records] == ["", "", "client limit"]


def test_a_thread_that_holds_the_gil_shows_as_lag(url):
    load = Load(split_url(url), GENERATE, [request("slow")], 1, 30)
    threading.Timer(0.2, ctypes.PyDLL(None).usleep, [400_000]).start()
    metrics = cell_metrics(load.run())
    assert "lagged" in client_limit(load.usage, metrics)
    assert load.usage.lag_max_ms > 300
