"""What `k3repro bench` costs and how exact it is, against the paced server.

It exits with 1 if a target of docs/method/metrics.md is missed.
"""

import argparse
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
    output: str
    """What the client printed."""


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
    return Run(cpu_s, usage.ru_maxrss * 1024 / 1e6, start_s, stats["most_open"], printed)


def ideal_tok_s(streams, output_tokens=OUTPUT_TOKENS):
    return streams * output_tokens / paced.answer_s(output_tokens)


def describe(name, run, share):
    print(
        f"{name}: {run.cpu_s_per_100k_chunks:.2f} CPU-s per 100k chunks, {run.peak_mb:.0f} MB, "
        f"first request after {run.start_s:.2f} s, {share:.1%} of the ideal load",
        flush=True,
    )


def ours(url, streams, requests, output_tokens=OUTPUT_TOKENS):
    flags = f"--api chat --concurrency {streams} --requests {requests} --input-tokens 128 --json"
    command = [sys.executable, "-m", "k3repro", "bench", url, *flags.split()]
    run = measure(url, [*command, "--output-tokens", str(output_tokens)])
    row = json.loads(run.output)
    share = (row["output_tok_s"] or 0) / ideal_tok_s(streams, output_tokens)
    describe(f"k3repro, {streams} streams, {requests} requests", run, share)
    return run, row, share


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
        share = json.load(result)["output_throughput"] / ideal_tok_s(512)
    describe("SGLang's Rust client", run, share)
    return run


def cost(url, options):
    runs, shares, peers = [], [], []
    for _ in range(options.rounds):
        run, _, share = ours(url, 512, 1536)
        runs, shares = [*runs, run], [*shares, share]
        peers += [rust(url, options)] if options.rust_python else []
    if peers:
        cpu = [statistics.median(r.cpu_s_per_100k_chunks for r in side) for side in (runs, peers)]
        yield "no more CPU per chunk than the Rust client", cpu[0] <= cpu[1]
    yield "97% of the ideal load", statistics.median(shares) >= 0.97
    yield "under 150 MB", max(run.peak_mb for run in runs) < 150
    yield "first request within 1 s", statistics.median(run.start_s for run in runs) < 1


def accuracy(url, options):
    _, row, share = ours(url, 64, 128)
    tpot_ms = (paced.answer_s(OUTPUT_TOKENS) - paced.TTFT_S) * 1000 / (OUTPUT_TOKENS - 1)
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
    run, row, _ = ours(url, 4096, 4096)
    yield "4,096 streams at once", run.most_streams == 4096 and not row["failed_requests"]


def main():
    parts = {part.__name__: part for part in (cost, accuracy, linear, streams)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rust-python", help="an interpreter that can import sglang 1.0.1")
    parser.add_argument("--tokenizer", help="a model's folder, which the Rust client needs")
    options = parser.parse_args()
    if options.rust_python and not options.tokenizer:
        parser.error("--rust-python needs --tokenizer")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.2f}")
    script = Path(__file__).with_name("paced_server.py")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            targets = [target for name in options.parts for target in parts[name](url, options)]
        finally:
            server.terminate()
    for name, met in targets:
        print(f"{'met' if met else 'MISSED'}: {name}")
    return not all(met for _, met in targets)


if __name__ == "__main__":
    sys.exit(main())
