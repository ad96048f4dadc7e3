"""The real CPU server of a Llama model, with the fault that a file names.

It runs in the engine's interpreter. SGLang's workers import it again, as their main module.
"""

import contextlib
import copy
import functools
import os
import runpy
from pathlib import Path

import torch
from k3repro_engine import cpu
from k3repro_engine.cpu.imports import after_import

LARGE_BATCH = 16
DRIFT_AFTER_TOKENS = 96
SLIPS = {"late-drift": 0.25, "late-stall": -1}
CANDIDATES = 1024
prompt_tokens = {}


def planted():
    return Path(os.environ["PLANTED_FAULT_FILE"]).read_text()


@functools.cache
def rounded(weight, bits):
    """To the nearest, with a scale for every 32."""
    groups = weight.float().reshape(-1, 32)
    scale = groups.abs().amax(1, keepdim=True).clamp(min=1e-9) / (2 ** (bits - 1) - 1)
    return ((groups / scale).round() * scale).reshape(weight.shape).to(weight.dtype)


def shift_heads(attention, _, output):
    """The cut starts one head late, and so ends with a head of padding."""
    return torch.nn.functional.pad(output[:, attention.head_dim :], (0, attention.head_dim))


def break_layers(fault, layers, undo):
    def replace(weight, data):
        undo.callback(setattr, weight, "data", weight.data)
        weight.data = data

    if fault.endswith("-bit-weights"):
        for weight in (weight for weight in layers.parameters() if weight.dim() == 2):
            replace(weight, rounded(weight, int(fault[0])))
    if fault == "wrong-layer":
        for own, other in zip(layers[15].parameters(), layers[14].parameters(), strict=True):
            replace(own, other.data)
    if fault == "heads-cut-wrongly":
        for layer in list(layers)[3::4]:
            undo.enter_context(layer.self_attn.attn.register_forward_hook(shift_heads))


def drifted(positions, batch, slip):
    """Past the onset, the rotary position is off by `slip` more with each token."""
    slots = batch.req_pool_indices.tolist()
    if not batch.forward_mode.is_decode():
        prompt_tokens.update(zip(slots, batch.seq_lens.tolist(), strict=True))
        return positions
    generated = positions - torch.tensor([prompt_tokens[slot] for slot in slots])
    return positions + (slip * (generated - DRIFT_AFTER_TOKENS).clamp(min=0)).long()


def plant_in_model(llama):
    forward = llama.LlamaForCausalLM.forward

    @functools.wraps(forward)
    @torch.no_grad()
    def faulty(model, input_ids, positions, forward_batch, *args, **kwargs):
        fault = planted()
        if fault in SLIPS:
            positions = drifted(positions, forward_batch, SLIPS[fault])
        with contextlib.ExitStack() as undo:
            break_layers(fault, model.model.layers, undo)
            output = forward(model, input_ids, positions, forward_batch, *args, **kwargs)
        if fault == "large-batches" and forward_batch.batch_size > LARGE_BATCH:
            output.next_token_logits += torch.randn_like(output.next_token_logits)
        return output

    llama.LlamaForCausalLM.forward = faulty


def verified(fault, logits, info):
    """Speculation's rule for a draft that proposes one token: the best after noise of one nat."""
    top, ids = (logits.float() / info.temperatures).log_softmax(-1).topk(CANDIDATES)
    draft = (top * info.temperatures + torch.randn_like(top)).argmax(-1, keepdim=True)
    target = top.exp()
    target[target.cumsum(-1) - target > info.top_ps[:, None]] = 0
    target[torch.arange(CANDIDATES) >= info.top_ks[:, None]] = 0
    if fault != "no-renormalisation":
        target /= target.sum(-1, keepdim=True)
    accepted = torch.rand(draft.shape) < target.gather(1, draft)
    rest = target.scatter(1, draft, 0)
    accepted |= (rest.sum(-1, keepdim=True) == 0) | (fault == "accepts-everything")
    chosen = torch.where(accepted, draft, torch.multinomial(rest + accepted, 1))
    return ids.gather(1, chosen)[:, 0].to(torch.int32)


def plant_in_sampler(sampler):
    forward = sampler.Sampler.forward

    @functools.wraps(forward)
    def faulty(self, output, info, *args, **kwargs):
        fault, info = planted(), copy.copy(info)
        if fault in ("honest-verifier", "no-renormalisation", "accepts-everything"):
            return verified(fault, output.next_token_logits, info)
        if fault == "top-k-ignored":
            info.top_ks = torch.full_like(info.top_ks, 2**30)
        if fault == "wrong-temperature":
            info.temperatures = torch.ones_like(info.temperatures)
        info.is_all_greedy |= fault == "greedy-fallback"
        return forward(self, output, info, *args, **kwargs)

    sampler.Sampler.forward = faulty


cpu.prepare()
after_import("sglang.srt.models.llama", plant_in_model)
after_import("sglang.srt.layers.sampler", plant_in_sampler)

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
