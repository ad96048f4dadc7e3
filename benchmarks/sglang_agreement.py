"""`k3repro bench` and SGLang's own benchmark, in turn on a running SGLang.

It exits with 1 if their 95% intervals of throughput or TPOT do not overlap. See
docs/method/metrics.md.
"""

import argparse
import json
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


def theirs(options):
    flags = (
        f"--backend sglang --base-url {options.url} --dataset-name random-ids --tokenize-prompt "
        f"--max-concurrency {STREAMS} --num-prompts {REQUESTS} --random-input-len {INPUT_TOKENS} "
        f"--random-output-len {OUTPUT_TOKENS} --random-range-ratio 1 --warmup-requests 0 "
        f"--seed {secrets.randbits(31)}"
    )
    with tempfile.NamedTemporaryFile("r") as output:
        files = ["--model", options.tokenizer, "--output-file", output.name]
        command = [options.python, "-m", options.module, *flags.split(), *files]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        result = json.load(output)
    return {"output tok/s": result["output_throughput"], "mean TPOT ms": result["mean_tpot_ms"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--python", required=True, help="an interpreter that has SGLang")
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
        for who, found in (("k3repro", mine), ("SGLang", other)):
            print(f"{name}, {who}: {found.mean:.2f} ({found.low:.2f} to {found.high:.2f})")
        agree &= mine.low <= other.high and other.low <= mine.high
    return not agree


if __name__ == "__main__":
    sys.exit(main())
