"""Prints whether each of the CPU plugin's shortcuts gives what the code that it replaces gives."""

import json
import types

import torch
from k3repro_engine.cpu import dspark, wide_rows


def wide_results():
    torch.manual_seed(0)
    hidden, weight = torch.randn(3, 4), torch.randn(wide_rows.WIDE, 4)
    rows = torch.randperm(3 * wide_rows.WIDE).view(3, -1).float()
    values, indices = rows.sort(dim=-1, descending=True)
    return {
        "matmul": torch.matmul(hidden, weight.T),
        "linear": torch.nn.functional.linear(hidden, weight),
        "argmax": torch.stack([torch.argmax(rows, -1), rows.argmax(dim=1)]),
        "sort": torch.stack([rows.sort(dim=1).values, values, indices]),
    }


def noise_is_exponential():
    noise = torch.empty(40, wide_rows.WIDE).exponential_(1)
    edges = torch.tensor([1e-3, 0.1, 1, 5])
    expected = (1 - (-edges).exp()) * noise.numel()
    found = torch.stack([(noise < edge).sum() for edge in edges])
    in_range = noise.min() > 0 and noise.isfinite().all()
    return bool(in_range and ((found - expected).abs() < 5 * expected.sqrt()).all())


def narrowing_changes_no_token():
    from sglang.kernels.ops.speculative.reject_sampling import chain_speculative_sampling_triton

    narrowed = types.SimpleNamespace(
        chain_speculative_sampling_triton=chain_speculative_sampling_triton
    )
    dspark.verify_possible_tokens_only(narrowed)
    requests, slots, vocabulary = 24, 4, 9000
    logits = 8 * torch.randn(requests, slots, vocabulary)
    draft = (logits + torch.randn_like(logits))[:, :-1].softmax(-1)
    target = logits.masked_fill(logits < logits.topk(4).values[..., -1:], -torch.inf).softmax(-1)
    proposed = draft.flatten(0, 1).multinomial(1).view(requests, -1)
    inputs = {
        "candidates": torch.cat([proposed[:, :1], proposed], dim=1),
        "retrive_index": torch.arange(requests * slots).view(requests, slots),
        "uniform_samples": torch.rand(requests, slots - 1),
        "uniform_samples_for_final_sampling": torch.rand(requests),
        "target_probs": target,
        "draft_probs": draft,
        **dict.fromkeys(("retrive_next_token", "retrive_next_sibling", "deterministic")),
        **dict.fromkeys(("threshold_single", "threshold_acc"), 1.0),
    }

    def tokens(verify):
        predicts, index = (torch.zeros(requests, slots, dtype=torch.int32) for _ in range(2))
        counts = torch.zeros(requests, dtype=torch.int32)
        verify(predicts=predicts.view(-1), accept_index=index, accept_token_num=counts, **inputs)
        return [row[: count + 1] for row, count in zip(predicts.tolist(), counts, strict=True)]

    whole = tokens(chain_speculative_sampling_triton)
    has_every_length = {len(row) for row in whole} == set(range(1, slots + 1))
    return has_every_length and tokens(narrowed.chain_speculative_sampling_triton) == whole


if __name__ == "__main__":
    from k3repro_engine import cpu

    plain = wide_results()
    wide_rows.install()
    agrees = {
        name: torch.allclose(result, plain[name], rtol=0, atol=1e-5)
        for name, result in wide_results().items()
    }
    agrees["noise"] = noise_is_exponential()
    cpu.allow_torchvision()
    cpu.stand_in_for_sgl_kernel()
    cpu.interpreter.install()
    agrees["verifier"] = narrowing_changes_no_token()
    print(json.dumps(agrees))
