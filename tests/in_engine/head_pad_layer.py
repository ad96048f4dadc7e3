"""SGLang's own MLA layer without rope, as on an MI355X, and what its weights should give."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import torch
from k3repro_engine.fixes.mla_head_pad.rig import Request, Rig
from sglang.srt.layers.attention.hybrid_attn_backend import HybridAttnBackend
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.models.deepseek_common.attention_forward_methods import forward_mha, forward_mla
from sglang.srt.models.deepseek_v2 import DeepseekV2AttentionMLA
from sglang.srt.runtime_context import get_parallel

HIDDEN = 64


@contextlib.contextmanager
def as_on_rocm():
    with (
        mock.patch.multiple(forward_mla, _is_hip=True, _use_aiter_gfx95=True),
        mock.patch.multiple(forward_mha, _is_hip=True),
        get_parallel().override(tp_size=1, tp_rank=0, attn_tp_rank=0, dcp_enabled=False),
        mock.patch("sglang.srt.layers.linear.get_tp_group"),
        mock.patch("sglang.srt.layers.linear.use_symmetric_memory"),
    ):
        yield


def build_layer(heads):
    config = SimpleNamespace(rms_norm_eps=1e-6, architectures=["KimiK3ForConditionalGeneration"])
    layer = DeepseekV2AttentionMLA(
        config, HIDDEN, heads, 128, 64, 128, None, 512, layer_id=0, skip_rope=True
    )
    generator = torch.Generator().manual_seed(1)
    for weight in layer.parameters():
        if weight.dim() == 2:
            weight.data = torch.randn(weight.shape, generator=generator) / weight.shape[1] ** 0.5
    layer.bfloat16()
    layer.kv_a_layernorm.forward = layer.kv_a_layernorm.forward_native
    w_kc, w_vc = layer.kv_b_proj.weight.view(heads, 256, 512).split(128, dim=1)
    layer.w_kc, layer.w_vc = w_kc, w_vc.mT
    return layer


def unpadded(layer, hidden):
    """One whole request in the expanded form, with no cache and nothing of the fix."""
    weights = {name: weight.float() for name, weight in layer.named_parameters()}
    hidden, heads = hidden.float(), layer.num_local_heads
    q = (hidden @ weights["q_proj.weight"].T).unflatten(1, (heads, 192))
    latent, shared = (hidden @ weights["kv_a_proj_with_mqa.weight"].T).split([512, 64], dim=1)
    expanded = torch.rms_norm(latent, [512], eps=1e-6) @ weights["kv_b_proj.weight"].T
    k, v = expanded.unflatten(1, (heads, 256)).split(128, dim=2)
    k = torch.cat([k, shared[:, None].expand(-1, heads, -1)], dim=2)
    output = torch.nn.functional.scaled_dot_product_attention(
        *(x.transpose(0, 1) for x in (q, k, v)), is_causal=True
    )
    return output.transpose(0, 1).flatten(1) @ weights["o_proj.weight"].T


@torch.no_grad()
def prefill_error(server_args, heads, steps):
    """The worst token's relative error. Each step gives the first requests so many more tokens."""
    rig = Rig(server_args, "cpu", requests=3, length=128)
    with as_on_rocm():
        layer = build_layer(heads)
        backend = HybridAttnBackend(rig.runner(heads), rig.backend(heads), mock.Mock())
        prompts = rig.random(3, 128, HIDDEN)
        expected = [unpadded(layer, prompt) for prompt in prompts]
        done, errors = [0, 0, 0], []
        for step in steps:
            batch = rig.batch([Request(done[row], new) for row, new in enumerate(step)])
            spans = [slice(done[row], done[row] + new) for row, new in enumerate(step)]
            hidden, wanted = (torch.cat([x[row][span] for row, span in enumerate(spans)]) for x in (prompts, expected))  # fmt: skip
            backend.init_forward_metadata(batch)
            with forward_context(ForwardContext(attn_backend=backend)):
                output = layer(None, hidden, batch, None)
            errors.append((output - wanted).norm(dim=1) / wanted.norm(dim=1))
            done[: len(step)] = [span.stop for span in spans]
    return float(torch.cat(errors).max())
