import pytest
from hypothesis import given
from hypothesis import strategies as st

from k3repro.core.cell_records import RequestRecord
from k3repro.core.metrics import cell_metrics
from k3repro.core.records import MachineRecord
from k3repro.core.workloads import Slo
from k3repro.warehouse.rows import table_rows
from tests.doubles.records import cell, recipe, request, run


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


def test_the_steady_state_ends_when_the_first_stream_has_nothing_left_to_send():
    """Two streams end together, and the one request that is left is sent a moment later."""
    wave = [request(0, request_index=index) for index in range(2)]
    last = request(1, request_index=2, sent_s=1.001)
    assert cell_metrics([*wave, last]).steady_output_tok_s == pytest.approx(2 * 4)


def test_the_steady_state_of_conversations_ends_with_the_first_of_the_last():
    quick = [request(turn, request_index=turn) for turn in range(2)]
    slow = [request(0, request_index=2, finished_s=9.0), request(9, request_index=3)]
    assert cell_metrics(quick + slow, turns=2).steady_output_tok_s == pytest.approx(3 * 4 / 2)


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


def test_rates_gaps_and_latencies():
    metrics = cell_metrics([request(0), request(1)])
    assert (metrics.total_tok_s, metrics.steady_total_tok_s, metrics.requests_s) == (14, 14, 1)
    assert (metrics.stream_tok_s, metrics.prefill_tok_s) == pytest.approx((5, 25))
    assert (metrics.gap_p99_ms, metrics.latency_p50_ms) == pytest.approx((200, 1000))
    assert (metrics.error_rate, metrics.mean_concurrency, metrics.max_concurrency) == (0, 1, 1)


def test_a_prefill_rate_counts_only_what_was_computed_with_nothing_beside_it():
    assert cell_metrics([request(cached_tokens=6)]).prefill_tok_s == pytest.approx(10)
    assert cell_metrics([request(0), request(0, request_index=1)]).prefill_tok_s is None


def test_latency_counts_from_when_a_request_was_due():
    metrics = cell_metrics([request(3, scheduled_s=1.0)])
    assert (metrics.ttft_p50_ms, metrics.latency_p50_ms) == pytest.approx((2400, 3000))
    assert metrics.duration_s == 3


def test_the_steady_rate_of_arrivals_leaves_out_the_first_wait_and_the_drain():
    slow = [request(n, scheduled_s=n, finished_s=n + 1.0 + (n == 9) * 30) for n in range(10)]
    metrics = cell_metrics(slow)
    assert (metrics.output_tok_s, metrics.steady_output_tok_s) == (1, 4)


def test_goodput_counts_requests_that_succeed_within_every_limit():
    late = request(1, chunk_times_s=(1.7, 1.8, 1.9, 2.0))
    slow = request(2, chunk_times_s=(2.1, 2.4, 2.7, 3.0))
    requests = [request(0), late, slow, request(3, error="cut")]
    metrics = cell_metrics(requests, Slo(ttft_ms=500, tpot_ms=250))
    assert (metrics.slo_attainment, metrics.goodput_tok_s, metrics.error_rate) == (0.25, 1, 0.25)
    assert cell_metrics(requests, Slo(latency_ms=1)).goodput_tok_s == 0
    assert cell_metrics(requests).goodput_tok_s is None


@pytest.mark.parametrize(
    ("gpus", "nodes", "expected"),
    [(8, 1, (0.5, 4)), (16, 2, (0.25, 2)), (0, 1, (None, 4)), (None, None, (None, None))],
)
def test_rates_are_shared_out_over_what_was_counted_and_not_over_flags(gpus, nodes, expected):
    machine = MachineRecord(accelerator="B200", gpu_count=gpus, node_count=nodes)
    tp1_dp8 = recipe("server.flags={tp-size: 1, dp-size: 8}")
    (row,) = table_rows(run(recipe=tp1_dp8, machine=machine, cells=(cell(),)))["cells"]
    assert (row["output_tok_s_per_gpu"], row["output_tok_s_per_node"]) == expected
    assert row["joules_per_token"] is row["power_w"] is None


def streamed(times_s, tokens):
    return RequestRecord(0, 1, sum(tokens), 0, times_s[-1], None, 1, None, None, times_s, tokens)


def test_tokens_that_were_held_back_do_not_shorten_the_tpot():
    later = tuple(0.7 + 0.05 * step for step in range(1, 10))
    assert streamed((0.7, *later), (11, *[1] * 9)).tpot_ms == pytest.approx(50)
    assert streamed((*[0.7] * 11, *later), (1,) * 20).tpot_ms == pytest.approx(50)


@pytest.mark.parametrize(
    ("times_s", "tokens", "is_buffered"),
    [
        (tuple(1.15 + n / 19_000 for n in range(20)), (1,) * 20, True),
        ((9.0,), (400,), True),
        ((13.0, 13.008), (1, 1), False),  # After a long prefill.
        (tuple(0.2 + n / 3000 for n in range(400)), (1,) * 400, False),  # A very fast server.
        ((0.2,), (4,), False),  # One step of speculation.
    ],
)
def test_a_buffered_answer_is_told_from_a_fast_one(times_s, tokens, is_buffered):
    assert streamed(times_s, tokens).is_buffered == is_buffered
