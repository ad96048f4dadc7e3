"""Top-k renormalisation at Kimi K3's vocabulary, beside a plain sort, mask and divide.

Run it with the project's Python. It starts itself again in the CPU engine's, which has torch, and
exits with 1 if the fix is the slower in any case.
"""

import os
import statistics
import sys
import time

VOCABULARY = 163_840
UNLIMITED = 1 << 30
ROWS_PER_REQUEST = 8  # DSpark verifies a block of 7 drafts and one more token.
ROUNDS = 7


def sort_mask_divide(probs, top_k):
    import torch

    k = torch.as_tensor(top_k).long().clamp(1, VOCABULARY).expand(len(probs))
    threshold = probs.sort(dim=1, descending=True).values.gather(1, k[:, None] - 1)
    kept = probs.masked_fill(probs < threshold, 0)
    return kept / kept.sum(dim=1, keepdim=True)


def median_ms(functions, *arguments):
    """CPU time, taking turns, so that a busy machine treats all alike."""
    times = {function: [] for function in functions}
    for _ in range(ROUNDS):
        for function in functions:
            start = time.process_time()
            function(*arguments)
            times[function].append(1000 * (time.process_time() - start))
    return map(statistics.median, times.values())


def measure():
    import torch
    from k3repro_engine.fixes.top_k_renorm.renorm import top_k_renorm_prob

    def per_row(*ks):
        return torch.tensor(ks, dtype=torch.int32).repeat_interleave(ROWS_PER_REQUEST)

    torch.set_num_threads(1)
    torch.manual_seed(0)
    cases = {
        "per row: 163840": (8, per_row(VOCABULARY)),
        "per row: 1, 50, none, none": (32, per_row(1, 50, UNLIMITED, UNLIMITED)),
        "scalar: 50": (8, 50),
        "scalar: 80000": (8, 80_000),
        "scalar: none": (8, UNLIMITED),
    }
    print(f"torch {torch.__version__}, one thread, median CPU time of {ROUNDS} rounds")
    print(f"{'k':28}{'rows':>5}{'fix ms':>9}{'sort ms':>9}{'speed-up':>10}")
    slower = False
    for name, (rows, top_k) in cases.items():
        probs = (3 * torch.randn(rows, VOCABULARY)).softmax(dim=1)
        assert torch.equal(top_k_renorm_prob(probs, top_k), sort_mask_divide(probs, top_k))
        fix_ms, sort_ms = median_ms([top_k_renorm_prob, sort_mask_divide], probs, top_k)
        print(f"{name:28}{rows:5}{fix_ms:9.1f}{sort_ms:9.1f}{sort_ms / fix_ms:9.1f}x")
        slower |= fix_ms > sort_ms
    return int(slower)


def restart_in_engine():
    from k3repro.environments.loading.loader import load_recipe
    from k3repro.tasks.provision.engine import provision_engine

    engine = provision_engine(load_recipe("cpu-smoke").environment)
    command = engine.command("", [], {}, name="renorm")
    python = command.argv[0]
    os.execve(python, [python, __file__, "--in-engine"], {**command.inherited, **command.env})


if __name__ == "__main__":
    sys.exit(measure() if "--in-engine" in sys.argv else restart_in_engine())
