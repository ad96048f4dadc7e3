import pytest
from hypothesis import given
from hypothesis import strategies as st

from k3repro.core.metrics import cell_metrics
from tests.doubles.records import request


def test_known_timings():
    metrics = cell_metrics([request(0), request(1)])
    assert (metrics.requests, metrics.output_tokens_total, metrics.duration_s) == (2, 8, 2)
    assert metrics.output_tok_s == metrics.steady_output_tok_s == 4
    assert metrics.ttft_p50_ms == pytest.approx(400)
    assert metrics.tpot_p50_ms == pytest.approx(200)


def test_pace_is_per_token_and_not_per_event():
    chunks = {"chunk_times_s": (0.2, 0.22, 0.24), "chunk_tokens": (1, 3, 3)}
    assert cell_metrics([request(**chunks)]).tpot_p50_ms == pytest.approx(20 / 3)


def test_a_failed_request_costs_its_time_and_gives_no_tokens():
    metrics = cell_metrics([request(0), request(1, error="cut", chunk_times_s=(1.9,) * 4)])
    assert (metrics.failed_requests, metrics.output_tokens_total) == (1, 4)
    assert metrics.output_tok_s == 2
    assert metrics.ttft_p99_ms == pytest.approx(400)


def test_the_drain_dilutes_the_whole_window_but_not_the_steady_rate():
    wave = [request(0, request_index=index) for index in range(64)]
    metrics = cell_metrics([*wave, request(1, sent_s=0.9999)])
    assert metrics.output_tok_s == pytest.approx(65 * 4 / 2)
    assert metrics.steady_output_tok_s == pytest.approx(64 * 4)


def test_accept_length_is_tokens_over_verify_steps():
    assert cell_metrics([request(0, verify_steps=1), request(1, verify_steps=3)]).accept_length == 2


def test_what_was_not_measured_is_none():
    single = cell_metrics([request(chunk_times_s=(1.0,), chunk_tokens=(4,), cached_tokens=None)])
    assert single.tpot_p50_ms is single.accept_length is single.cached_tokens_total is None
    for nothing in (cell_metrics([]), cell_metrics([request(error="cut")])):
        assert nothing.output_tok_s is nothing.steady_output_tok_s is nothing.ttft_p50_ms is None


@given(st.permutations([request(index, error="cut" if index == 2 else None) for index in range(5)]))
def test_the_order_of_records_changes_nothing(requests):
    ordered = sorted(requests, key=lambda record: record.request_index)
    assert cell_metrics(requests) == cell_metrics(ordered)
