"""Run by the engine's Python: measures the plain K3 forward pass, for the tests to judge."""

import json
import tempfile
from pathlib import Path

import torch
from k3repro_engine import cpu, job
from k3repro_engine.k3_mini import forward
from k3repro_engine.k3_mini.generate import generate
from safetensors.torch import save_file

FEATURES_OFF = {
    "attention residuals": {"attn_res_block_size": None},
    "latent MoE": {"routed_expert_hidden_size": None},
    "SiTU": {"hidden_act": "silu"},
    "MLA output gate": {"mla_use_output_gate": False},
    "full-rank KDA gate": {"use_full_rank_gate": False},
}
DETAILS_OFF = {
    "bounded decay": {"gate_lower_bound": None},
    "latent norm": {"latent_moe_use_norm": False},
    "SiTU's linear cap": {"activation_situ_linear_beta": None},
    "routed scaling": {"routed_scaling_factor": 1.0},
    "renormalised shares": {"moe_renormalize": False},
}


def changed(config, changes):
    kda = config["linear_attn_config"]
    inner = {key: value for key, value in changes.items() if key in kda}
    outer = {key: value for key, value in changes.items() if key not in kda}
    return config | outer | {"linear_attn_config": kda | inner}


def generated(config, seed):
    folder = Path(tempfile.mkdtemp(dir="."))
    generate(str(folder), config, seed)
    return folder, forward.load(folder)


def distance(one, other):
    return (one.log_softmax(-1) - other.log_softmax(-1)).abs().max().item()


def from_transformers(config, seed, token_ids):
    """How far the plain pass is from Kimi Linear, which also lacks K3's bound on the decay."""
    import transformers

    off = {key: value for changes in FEATURES_OFF.values() for key, value in changes.items()}
    folder, plain = generated(changed(config, off | DETAILS_OFF["bounded decay"]), seed)
    heads = config["linear_attn_config"]["num_heads"]
    tensors = {
        name: tensor[:heads].view(1, 1, heads, 1) if name.endswith("A_log") else tensor
        for name, tensor in plain.tensors.items()
    }
    save_file(tensors, folder / "converted", {"format": "pt"})
    (folder / "converted").replace(folder / "model.safetensors")
    model, loading = transformers.KimiLinearForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    theirs = model.eval()(torch.tensor([token_ids]), use_cache=False).logits[0]
    return {
        "distance": distance(forward.logits(plain, token_ids), theirs),
        "unmatched": sorted({*loading["missing_keys"], *loading["unexpected_keys"]}),
    }


def tokenized(folder, text, vocab_size):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    token_ids = tokenizer(text)["input_ids"]
    return {
        "ids": token_ids,
        "text": tokenizer.decode(token_ids),
        "silent_ids": [index for index in range(vocab_size) if not tokenizer.decode([index])],
        "eos": tokenizer.eos_token_id,
    }


def narrowest_routing(model, sequences):
    """The least lead of the last chosen expert over the next, anywhere in these sequences."""
    leads, topk = [], torch.Tensor.topk

    def watched(scores, count):
        best = topk(scores, count + 1).values
        leads.append((best[:, -2] - best[:, -1]).min().item())
        return topk(scores, count)

    torch.Tensor.topk = watched
    try:
        for token_ids in sequences:
            forward.logits(model, token_ids)
    finally:
        torch.Tensor.topk = topk
    return min(leads)


@torch.no_grad()
def measure(folder, seed, sequences, text):
    torch.set_num_threads(1)
    cpu.allow_torchvision()
    model, token_ids = forward.load(Path(folder)), sequences[0][:32]
    config = json.loads(Path(folder, "config.json").read_text())
    whole = forward.logits(model, token_ids)

    def without(name):
        tensors = model.tensors | {name: torch.zeros_like(model.tensors[name])}
        return distance(forward.logits(forward.Module(config, tensors), token_ids), whole)

    def switched(changes):
        _, other = generated(changed(config, changes), seed)
        return distance(forward.logits(other, token_ids), whole)

    # Without this, any difference between the two models would pass for a feature's effect.
    assert switched({}) == 0
    return {
        "switched_off": {name: switched(off) for name, off in (FEATURES_OFF | DETAILS_OFF).items()},
        # An expert's three matrices count or vanish together.
        "zeroed": {
            name: without(name)
            for name in model.tensors
            if not name.endswith(("w1.weight", "w3.weight"))
        },
        "kimi_linear": from_transformers(config, seed, sequences[0]),
        "tokenizer": tokenized(folder, text, config["vocab_size"]),
        "routing_lead": narrowest_routing(model, sequences),
    }


if __name__ == "__main__":
    job.run(measure)
