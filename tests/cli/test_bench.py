import itertools
import json
import signal
import subprocess
import sys
import threading

import pytest

from k3repro import api as k3
from k3repro.cli import main
from k3repro.core.errors import BadInput
from k3repro.core.progress import log
from k3repro.machines.ports import free_ports
from tests.doubles import hosted_api
from tests.doubles.scripted_server import HEAD, KEEP_OPEN, delta, events, generated, serving, usage
from tests.support import BIN, wait_until

SMALL = ["--concurrency", "4", "--requests", "16", "--input-tokens", "40", "--output-tokens", "12"]


@pytest.fixture
def bench(monkeypatch, capsys):
    """Its exit code, row and messages. A busy machine's lag is allowed for."""
    monkeypatch.setattr("k3repro.core.headroom._LAG_MS", 1e6)
    monkeypatch.setenv("K3REPRO_API_KEY", "")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr(log, "propagate", log.propagate)

    def run(url, flags=""):
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(
            sys, "argv", ["k3repro", "bench", url, *SMALL, *flags.split(), "--json"]
        )
        code = main._exit_code()
        out, err = capsys.readouterr()
        return code, json.loads(out), err

    return run


def whole(tokens=12, **meta):
    return events(generated(tokens, True, **{"prompt_tokens": 40} | meta), "[DONE]")


def test_exact_lengths_in_tokens_and_not_chunks(bench, fake_server, home):
    server = fake_server("--chunk-tokens", 3)
    code, row, _ = bench(server.url, "--slo-ttft-ms 60000")
    assert (code, row["trusted"], row["output_tok_s_per_gpu"]) == (0, False, None)
    assert (row["input_tokens_total"], row["output_tokens_total"]) == (16 * 40, 16 * 12)
    assert [len(body["input_ids"]) for body in server.bodies] == [40] * 16
    assert row["slo_attainment"] == 1 and not home.exists()


def test_tpot_is_a_third_of_the_gap_at_three_tokens_a_chunk(bench, fake_server):
    server = fake_server("--chunk-tokens", 3, "--gap-s", 0.02)
    _, row, _ = bench(server.url, "--requests 1 --output-tokens 6")
    assert row["tpot_p50_ms"] == pytest.approx(row["gap_p50_ms"] / 3)


def test_only_a_repeated_seed_hits_the_cache_and_it_is_told(bench):
    def script(body):
        prompts.append(body["input_ids"])
        return [HEAD, whole(cached_tokens=39 * (prompts.count(body["input_ids"]) > 1))]

    prompts = []
    with serving(script) as server:
        runs = [bench(server.url, flags) for flags in ("", "", "--seed 1", "--seed 1")]
    assert [row["cached_tokens_total"] for _, row, _ in runs] == [0, 0, 0, 16 * 39]
    assert ["prefix cache" in err for *_, err in runs] == [False, False, False, True]


@pytest.mark.parametrize(
    ("fault", "tokens", "message"),
    [
        ("overcount", 192, "wrong input length: the server counted 41"),
        ("half", 96, "wrong output length: the server counted 6"),
        ("cut", 144, "4 of 16 requests failed: cut"),
        ("error-event", 144, "4 of 16 requests failed: error event"),
        ("stall", 0, "12 more were not sent"),
    ],
)
def test_a_fault_exits_with_1(bench, fake_server, fault, tokens, message):
    flags = "--stall-timeout 0.3" if fault == "stall" else ""
    code, row, err = bench(fake_server("--fault", fault).url, flags)
    assert (code, row["output_tokens_total"]) == (1, tokens) and message in err


def test_a_limited_client_exits_with_1(bench, fake_server, monkeypatch):
    monkeypatch.setattr("k3repro.core.headroom.allowed_lag_ms", lambda metrics: -1)
    code, row, _ = bench(fake_server().url)
    assert code == 1 and "client lagged" in row["excluded_by"]


def test_the_server_sees_512_at_once(bench):
    def script(body):
        everyone.wait(30)
        return [HEAD, whole()]

    everyone = threading.Barrier(512)
    with serving(script) as server:
        _, row, _ = bench(server.url, "--concurrency 512 --requests 512 --vocab-size 100")
    assert (row["failed_requests"], row["max_concurrency"]) == (0, 512)
    assert len({tuple(body["input_ids"]) for _, body, _ in server.seen}) == 512


def test_one_request_too_many_dilutes(bench):
    with serving(lambda body: [HEAD, events(generated(11)), 0.5, whole()]) as server:
        code, row, err = bench(server.url, "--concurrency 64 --requests 65")
    assert code == 0 and "dilute" in err and row["steady_output_tok_s"] > row["output_tok_s"]


@pytest.mark.parametrize("split", [str.split, list], ids=["words", "letters"])
@pytest.mark.parametrize("tells", [True, False])
def test_chat_holds_its_length_if_the_server_can_count(bench, split, tells):
    def count(body):
        return 9 + len(split(body["messages"][0]["content"]))

    def script(body):
        ending = usage(12, prompt_tokens=count(body), prompt_tokens_details={"cached_tokens": 9})
        return [HEAD, events(delta("length", content="a"), ending, "[DONE]")]

    models = {"data": [{"id": "listed"}]}
    with serving(script, models, lambda body: tells and {"count": count(body)}) as server:
        code, row, err = bench(f"{server.url}/v1/chat/completions", "--requests 4")
    assert (code, row["input_tokens"] == 40, "could not be held" not in err) == (0, tells, tells)
    assert row["cached_tokens_total"] == 36 and "prefix cache" not in err
    assert [body["model"] for _, body, _ in server.seen] == ["listed"] * 4


@pytest.mark.parametrize(("api", "expected"), [("chat", 0), ("completions", 1)])
def test_an_input_that_the_server_does_not_count_is_null(bench, api, expected):
    stream = events(delta("length", content="a"), usage(12), "[DONE]")
    with serving(lambda body: [HEAD, stream]) as server:
        code, row, err = bench(server.url, f"--api {api}")
    assert (code, row["input_tokens_total"], row["total_tok_s"]) == (expected, None, None)
    assert "counted 0" not in err


def test_completions_stay_within_the_vocabulary(bench):
    stream = events(
        {"choices": [{"text": "a", "finish_reason": "length"}]}, usage(12, prompt_tokens=40)
    )
    models = {"data": [{"id": "m", "owned_by": "vllm"}]}
    with serving(lambda body: [HEAD, stream], models, lambda body: {"tokens": [5, 200]}) as server:
        assert bench(f"{server.url}/v1", "--api completions")[0] == 0
    assert max(max(body["prompt"]) for _, body, _ in server.seen) <= 200


def test_the_key_is_sent_and_never_printed(bench, fake_server):
    assert bench(fake_server("--required-bearer", "sesame-123").url, "--api-key sesame-123")[0] == 0
    with serving(lambda body: [b"HTTP/1.1 401 No\r\n\r\nnot sesame-123"]) as server:
        result = bench(server.url, "--api-key sesame-123")
    assert "HTTP 401" in result[2] and "sesame" not in str(result)


@pytest.mark.parametrize(("scheme", "flags", "code"), [("http://", "", 3), ("", "", 2), ("http://", "--rate 5", 2)])  # fmt: skip
def test_one_line_if_it_cannot_start(bench, scheme, flags, code):
    found, _, err = bench(f"{scheme}127.0.0.1:{free_ports(1)[0]}", flags)
    assert (found, len(err.splitlines())) == (code, 1)


@pytest.mark.slow
def test_ctrl_c_prints_what_had_finished_and_nothing_heavy_was_imported():
    numbers = itertools.count()
    with serving(lambda body: [HEAD, whole() if next(numbers) < 2 else KEEP_OPEN]) as server:
        command = [sys.executable, "-X", "importtime", BIN / "k3repro", "bench", server.url, *SMALL]
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            pipesize=2**20,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until(lambda: len(server.seen) == 6, 30)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=30)
    assert process.returncode == 130 and "80 in, 24 out" in out and "after 2 of 16" in out
    heavy = ("prefect", "pandas", "duckdb", "pyarrow", "great_expectations")
    assert "msgspec" in err and [name for name in heavy if f" {name}" in err] == []


def test_a_buffered_stream_has_no_pace(bench):
    def script(body):
        yield from (HEAD, 0.2, events(*(generated(n) for n in range(1, 12))), whole())

    with serving(script) as server:
        _, row, said = bench(server.url, "--requests 1 --slo-tpot-ms 100")
    unknown = ("tpot_p50_ms", "stream_tok_s", "gap_p50_ms", "prefill_tok_s")
    assert [row[name] for name in unknown] == [None] * 4 and row["slo_attainment"] == 0
    assert row["inexact"] == "buffered" and "the stream was buffered" in said


@pytest.mark.parametrize("flags", ["", "--api chat", "--api openai"])
def test_a_gateway_that_refuses_options_is_measured_without_them(bench, flags):
    with hosted_api.serving(models=("m",), ends_after=7) as api:
        code, row, said = bench(api.url, flags)
    assert (code, row["failed_requests"], row["inexact"]) == (0, 0, "text, output-length")
    assert (row["input_tokens"], row["output_tokens"], row["output_tokens_total"]) == (
        40,
        None,
        112,
    )
    assert "refuses cache_prompt, cache_salt, continuous_usage_stats, ignore_eos" in said


def test_an_engine_that_was_named_is_not_swapped(bench):
    with hosted_api.serving(models=("m",)) as api:
        assert bench(api.url, "--api sglang")[0] == 1 and not api.bodies


def test_arrivals_are_not_waited_for_once_they_are_refused():
    with hosted_api.serving(models=("m",), paths=()) as api:
        flags = ["--rate", "50", "--requests", "5000", "--input-tokens", "9", "--json"]
        done = subprocess.run([BIN / "k3repro", "bench", api.url, *flags], capture_output=True)
    assert done.returncode == 1 and json.loads(done.stdout)["requests"] < 5000
    assert b"completes nothing" in done.stderr


def test_a_rate_limit_is_told_as_such(bench):
    with hosted_api.serving(models=("m",), most_streams=2) as api:
        code, row, said = bench(api.url, "--api openai")
    assert code == 1 and row["rate_limited_requests"] == row["failed_requests"] > 0
    assert "requests failed: rate limited: HTTP 429" in said


def test_its_row_is_imported_unless_it_was_unfit_to_quote(bench, fake_server, tmp_path):
    _, row, _ = bench(fake_server("--gap-s", 0.002).url)
    path = tmp_path / "bench.json"
    path.write_text(json.dumps(row | {"excluded_by": "the client lagged, so it was the limit"}))
    with pytest.raises(BadInput, match="unfit to quote"):
        k3.import_file(path)
    path.write_text(json.dumps(row))
    k3.import_file(path, model="toy", accelerator="B300", gpus=8)
    (cell,) = k3.query("FROM cells").to_dict("records")
    same = ("output_tok_s", "tpot_p50_ms", "concurrency", "input_tokens", "requests", "prompts")
    assert {name: cell[name] for name in same} == pytest.approx({name: row[name] for name in same})
    assert not cell["trusted"]


@pytest.mark.parametrize(("first", "later_tokens"), [("a", 1), ("<think>", 6)])
def test_reasoning_that_is_never_streamed_is_not_of_the_pace(bench, first, later_tokens):
    def script(body):
        yield from (HEAD, events(delta(content=first)), 0.02, events(delta("length", content="b")))
        yield events(usage(12, completion_tokens_details={"reasoning_tokens": 10}), "[DONE]")

    with serving(script, {"data": [{"id": "first"}, {"id": "second"}]}) as server:
        _, row, said = bench(server.url, "--api chat --requests 1")
    assert row["tpot_p50_ms"] == pytest.approx(row["gap_p50_ms"] / later_tokens)
    assert row["output_tokens_total"] == 12 and '"first" is asked for' in said
