"""`k3repro bench` and an engine's own benchmark, in turn on a running server of that engine.

It exits with 1 if their 95% intervals of throughput or TPOT do not overlap. See
docs/method/metrics.md.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile

from k3repro.core.statistics import mean_interval

STREAMS, REQUESTS, INPUT_TOKENS, OUTPUT_TOKENS = 4, 8, 32, 16


def ours(options):
    flags = (
        f"--concurrency {STREAMS} --requests {REQUESTS} --input-tokens {INPUT_TOKENS} "
        f"--output-tokens {OUTPUT_TOKENS} --json"
    )
    command = [sys.executable, "-m", "k3repro", "bench", options.url, *flags.split()]
    row = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {"output tok/s": row["output_tok_s"], "mean TPOT ms": row["tpot_mean_ms"]}


def sglang(options, result):
    flags = (
        "--backend sglang --dataset-name random-ids --tokenize-prompt --random-range-ratio 1 "
        "--warmup-requests 0"
    )
    return [options.module, *flags.split(), "--model", options.tokenizer, "--output-file", result]


def vllm(options, result):
    flags = "bench serve --backend vllm --dataset-name random --ignore-eos --temperature 0"
    files = ["--tokenizer", options.tokenizer, "--save-result", "--result-filename", result]
    return ["vllm.entrypoints.cli.main", *flags.split(), *files]


PEERS = {"sglang": sglang, "vllm": vllm}


def theirs(options):
    flags = (
        f"--base-url {options.url} --max-concurrency {STREAMS} --num-prompts {REQUESTS} "
        f"--random-input-len {INPUT_TOKENS} --random-output-len {OUTPUT_TOKENS} "
        f"--seed {secrets.randbits(31)}"
    )
    env = os.environ | {"HF_HUB_OFFLINE": "1", "VLLM_TARGET_DEVICE": "cpu", "DO_NOT_TRACK": "1"}
    with tempfile.NamedTemporaryFile("r") as output:
        command = [options.python, "-m", *PEERS[options.engine](options, output.name)]
        subprocess.run([*command, *flags.split()], stdout=subprocess.DEVNULL, env=env, check=True)
        result = json.load(output)
    return {"output tok/s": result["output_throughput"], "mean TPOT ms": result["mean_tpot_ms"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--engine", choices=PEERS, default="sglang")
    parser.add_argument("--python", required=True, help="an interpreter that has the engine")
    parser.add_argument("--module", default="sglang.benchmark.rust_client")
    parser.add_argument("--tokenizer", required=True, help="the served model's folder")
    parser.add_argument("--repeats", type=int, default=6)
    options = parser.parse_args()
    ours(options)  # The server's first batches are slower.
    samples = {ours: [], theirs: []}
    for repeat in range(options.repeats):
        for client in (theirs, ours) if repeat % 2 else (ours, theirs):
            samples[client].append(client(options))
    agree = True
    for name in samples[ours][0]:
        mine, other = (mean_interval([run[name] for run in runs]) for runs in samples.values())
        for who, found in (("k3repro", mine), (options.engine, other)):
            print(f"{name}, {who}: {found.mean:.2f} ({found.low:.2f} to {found.high:.2f})")
        agree &= mine.low <= other.high and other.low <= mine.high
    return not agree


if __name__ == "__main__":
    sys.exit(main())
