import pytest
from hypothesis import given
from hypothesis import strategies as st

from k3repro.core.errors import BadInput
from k3repro.core.metrics import cell_metrics
from k3repro.core.workloads import Sampling
from k3repro.engines.sglang.stream import GENERATE, encode_request
from k3repro.loadgen.address import split_url
from k3repro.loadgen.load import Load
from k3repro.loadgen.random_prompts import prompts_sha256, random_prompts
from k3repro.loadgen.sse import EventParser
from k3repro.machines.ports import free_ports

GREEDY = Sampling()


def load(url, count, concurrency, sampling=GREEDY, stall_timeout_s=30):
    requests = [encode_request([index, 1, 2], 12, sampling) for index in range(count)]
    return Load(split_url(url), GENERATE, requests, concurrency, stall_timeout_s)


def test_tokens_are_the_server_s_count_and_not_its_events(fake_server):
    server = fake_server("--chunk-tokens", 3, "--ttft-s", 0.05)
    (record,) = load(server.url, 1, 1).run()
    assert record.ok
    assert (record.input_tokens, record.chunk_tokens) == (3, (3, 3, 3, 3))
    assert record.ttft_ms >= 50  # The event that came at once held no token.


def test_tokens_asked_for_are_not_credited(fake_server):
    records = load(fake_server("--fault", "half").url, 2, 1).run()
    assert cell_metrics(records).output_tokens_total == 12


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("cut", "cut"),
        ("early-done", "cut"),
        ("error-event", "error event: scheduler lost"),
        ("abort", "aborted: evicted"),
        ("garbage", "malformed event"),
        ("http-500", 'HTTP 500: {"error": "overloaded"}'),
    ],
)
def test_a_broken_stream_is_a_failed_request(fake_server, fault, reason):
    records = load(fake_server("--fault", fault).url, 16, 4).run()
    assert [record.error.startswith(reason) for record in records if record.error] == [True] * 4
    assert cell_metrics(records).output_tokens_total == 12 * 12


def test_no_server_is_a_failed_request():
    (record,) = load(f"http://127.0.0.1:{free_ports(1)[0]}", 1, 1).run()
    assert record.error.startswith("no connection")


def test_a_stall_ends_the_load(fake_server):
    stalling = load(fake_server("--fault", "stall").url, 10, 2, stall_timeout_s=0.3)
    assert [record.error[:7] for record in stalling.run()] == ["stalled"] * 2
    assert stalling.stalled


def test_the_concurrency_is_reached_and_never_passed(fake_server):
    server = fake_server("--ttft-s", 1.5)
    records = load(server.url, 150, 150).run()
    assert server.most_in_flight == len(records) == 150
    records = load(fake_server().url, 30, 3).run()
    held = [sum(r.sent_s <= one.sent_s < r.finished_s for r in records) for one in records]
    assert max(held) == 3


def test_sampling_is_sent(fake_server):
    server = fake_server()
    load(server.url, 1, 1).run()
    load(server.url, 1, 1, Sampling(temperature=1, top_p=0.95, top_k=50, ignore_eos=False)).run()
    assert [body["sampling_params"] for body in server.bodies] == [
        {"max_new_tokens": 12, "temperature": 0, "top_p": 1, "top_k": -1, "ignore_eos": True},
        {"max_new_tokens": 12, "temperature": 1, "top_p": 0.95, "top_k": 50, "ignore_eos": False},
    ]


def test_prompts_are_exact_repeatable_and_share_no_prefix():
    prompts = random_prompts((0, "cell"), 900, 5, vocab_size=1000)
    assert prompts.shape == (900, 5)
    assert sorted(prompts[:, 0]) == list(range(50, 950))
    assert prompts.min() >= 50 and prompts.max() < 950
    assert prompts_sha256(prompts) == prompts_sha256(random_prompts((0, "cell"), 900, 5, 1000))
    assert prompts_sha256(prompts) != prompts_sha256(random_prompts((1, "cell"), 900, 5, 1000))
    with pytest.raises(BadInput, match="different first tokens"):
        random_prompts((0,), 901, 5, vocab_size=1000)


STREAM = b"\xef\xbb\xbfdata: a\n\n: ping\n\nevent: x\ndata:b\ndata:  c\n\nid: 1\n\ndata: cut"


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 90)))
def test_events_survive_any_line_end_and_any_split(line_end, cuts):
    stream, parser = STREAM.replace(b"\n", line_end), EventParser()
    edges = [0, *sorted(cuts), 100]
    pieces = [stream[edges[n] : edges[n + 1]] for n in range(len(edges) - 1)]
    assert [event for piece in pieces for event in parser.feed(piece)] == [b"a", b"b\n c"]
