"""The real CPU server, with a fault in each half of DSpark's verifier.

It runs in the engine's interpreter. SGLang's workers import it again, as their main module.
"""

import runpy

from k3repro_engine import cpu
from k3repro_engine.cpu.imports import after_import


def accept_the_first_greedy_token_unseen(accept):
    count = accept.compute_dflash_correct_drafts_and_bonus

    def lenient(*, candidates, target_predict):
        target_predict[:, 0] = candidates[:, 1]
        return count(candidates=candidates, target_predict=target_predict)

    accept.compute_dflash_correct_drafts_and_bonus = lenient


def accept_every_sampled_token(accept):
    verify = accept.chain_speculative_sampling_triton

    def lenient(*, target_probs, draft_probs, **rest):
        target_probs[:, :-1] = draft_probs
        verify(target_probs=target_probs, draft_probs=draft_probs, **rest)

    accept.chain_speculative_sampling_triton = lenient


cpu.prepare()
after_import(
    "sglang.srt.speculative.dspark_components.kernels.dspark_accept",
    accept_the_first_greedy_token_unseen,
    accept_every_sampled_token,
)

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
