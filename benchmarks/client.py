"""What `k3repro bench` costs and how exact it is, against the paced server.

It exits with 1 if a target of docs/method/metrics.md is missed.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import paced_server as paced

OUTPUT_TOKENS = 400


@dataclass
class Run:
    cpu_s_per_100k_chunks: float
    peak_mb: float
    start_s: float
    most_streams: int
    connections: int
    output: str
    """What the client printed."""
    share: float = 0
    """Of the ideal load."""
    ttft_ms: float = 0


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, Path(__file__).with_name("paced_server.py"), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def measure(url, command):
    """CPU and memory are the whole process's, from its start."""
    began = time.time()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output)
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        printed = output.read()
    stats = httpx.get(f"{url}/stats", trust_env=False).json()
    if not stats["chunks"]:
        sys.exit(f"{command[0]} sent no request:\n{printed}")
    cpu_s = (usage.ru_utime + usage.ru_stime) / stats["chunks"] * 1e5
    start_s = stats["first_request_at"] - began
    peak_mb = usage.ru_maxrss * 1024 / 1e6
    return Run(cpu_s, peak_mb, start_s, stats["most_open"], stats["connections"], printed)


def ideal_tok_s(streams, output_tokens=OUTPUT_TOKENS):
    return streams * output_tokens / paced.answer_s(output_tokens)


def describe(name, run):
    print(
        f"{name}: {run.cpu_s_per_100k_chunks:.2f} CPU-s per 100k chunks, {run.peak_mb:.0f} MB, "
        f"first request after {run.start_s:.2f} s, {run.share:.1%} of the ideal load, "
        f"median TTFT {run.ttft_ms:.0f} ms, {run.connections:,} connections",
        flush=True,
    )


def ours(url, streams, requests, output_tokens=OUTPUT_TOKENS):
    flags = f"--api chat --concurrency {streams} --requests {requests} --input-tokens 128 --json"
    command = [sys.executable, "-m", "k3repro", "bench", url, *flags.split()]
    run = measure(url, [*command, "--output-tokens", str(output_tokens)])
    row = json.loads(run.output)
    run.share = (row["output_tok_s"] or 0) / ideal_tok_s(streams, output_tokens)
    run.ttft_ms = row["ttft_p50_ms"] or 0
    describe(f"k3repro, {streams} streams, {requests} requests", run)
    return run, row


def rust(url, options):
    flags = (
        f"--backend sglang-oai-chat --base-url {url} --dataset-name random-ids --num-prompts 1536 "
        f"--random-input-len 128 --random-output-len {OUTPUT_TOKENS} --random-range-ratio 1 "
        "--max-concurrency 512 --warmup-requests 0"
    )
    with tempfile.NamedTemporaryFile("r") as result:
        command = [options.rust_python, "-m", "sglang.benchmark.rust_client", *flags.split()]
        files = ["--model", options.tokenizer, "--tokenizer", options.tokenizer]
        run = measure(url, [*command, *files, "--output-file", result.name])
        figures = json.load(result)
    run.share = figures["output_throughput"] / ideal_tok_s(512)
    run.ttft_ms = figures["median_ttft_ms"]
    describe("SGLang's Rust client", run)
    return run


def median(runs, figure):
    return statistics.median(getattr(run, figure) for run in runs)


def beside_the_peer(url, options, server):
    runs, peers = [], []
    for _ in range(options.rounds):
        runs.append(ours(url, 512, 1536)[0])
        peers += [rust(url, options)] if options.rust_python else []
    if peers:
        cpu, load = (
            median(runs, figure) - median(peers, figure)
            for figure in ("cpu_s_per_100k_chunks", "share")
        )
        yield f"no more CPU per chunk than the Rust client, on the {server} server", cpu <= 0
        yield f"no less load than the Rust client, on the {server} server", load >= 0
    return runs


def cost(url, options):
    runs = yield from beside_the_peer(url, options, "quick")
    yield "97% of the ideal load", median(runs, "share") >= 0.97
    yield "under 150 MB", max(run.peak_mb for run in runs) < 150
    yield "first request within 1 s", median(runs, "start_s") < 1


def plain(url, options):
    with serving("--plain") as slow_url:
        print("On the plain asyncio server:")
        yield from beside_the_peer(slow_url, options, "plain")


def accuracy(url, options):
    run, row = ours(url, 64, 128)
    share = run.share
    later_tokens = OUTPUT_TOKENS - paced.CHUNK_TOKENS
    tpot_ms = (paced.answer_s(OUTPUT_TOKENS) - paced.TTFT_S) * 1000 / later_tokens
    tpot_error = row["tpot_mean_ms"] / tpot_ms - 1
    ttft_errors_ms = [row[f"ttft_{name}_ms"] - paced.TTFT_S * 1000 for name in ("mean", "p99")]
    print(f"errors: TPOT {tpot_error:+.2%}, throughput {share - 1:+.2%}", end=", ")
    print("TTFT {:+.1f} ms (p99 {:+.1f} ms)".format(*ttft_errors_ms))
    yield "TPOT and throughput within 1%", max(abs(tpot_error), abs(share - 1)) <= 0.01
    yield "TTFT within 10 ms", max(map(abs, ttft_errors_ms)) <= 10


def linear(url, options):
    once, tenfold = (ours(url, 512, count)[0].cpu_s_per_100k_chunks for count in (512, 5120))
    yield "CPU grows no faster than the requests", tenfold <= 1.1 * once


def streams(url, options):
    run, row = ours(url, 4096, 4096)
    yield "4,096 streams at once", run.most_streams == 4096 and not row["failed_requests"]


def main():
    parts = {part.__name__: part for part in (cost, accuracy, linear, streams, plain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rust-python", help="an interpreter that can import sglang 1.0.1")
    parser.add_argument("--tokenizer", help="a model's folder, which the Rust client needs")
    options = parser.parse_args()
    if options.rust_python and not options.tokenizer:
        parser.error("--rust-python needs --tokenizer")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.2f}")
    with serving() as url:
        targets = [target for name in options.parts for target in parts[name](url, options)]
    for name, met in targets:
        print(f"{'met' if met else 'MISSED'}: {name}")
    return not all(met for _, met in targets)


if __name__ == "__main__":
    sys.exit(main())
