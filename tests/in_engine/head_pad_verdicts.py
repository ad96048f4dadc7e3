"""Job: what `mla-head-pad` makes of this SGLang, with only AITER replaced."""

import contextlib
import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import fake_aiter
import torch
from fake_aiter import mla
from fake_aiter.common import launches
from k3repro_engine import cpu, job
from k3repro_engine.fixes import load_fix
from k3repro_engine.fixes.base import Target

cpu.prepare()

from sglang.srt.layers.attention import attention_registry  # noqa: E402

BACKENDS = attention_registry.ATTENTION_BACKENDS
BACKEND_FILE = "layers/attention/aiter_backend.py"
FLAGS = {"tp-size": 8, "attention-backend": "triton", "prefill-attention-backend": "aiter"}
K3 = {"num_attention_heads": 96, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
TARGET = Target("cpu", FLAGS, K3)


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def verdict(flags=None, config=None):
    target = Target("cpu", FLAGS | (flags or {}), K3 | (config or {}))
    probe = outcome(load_fix("mla-head-pad").probe, target)
    return probe if isinstance(probe, str) else f"{probe.verdict}: {probe.evidence}"


@contextlib.contextmanager
def applied():
    with mock.patch.dict(BACKENDS):
        fix = load_fix("mla-head-pad")
        fix.apply()
        yield fix


def self_test():
    with applied() as fix:
        return outcome(fix.self_test, TARGET)


def applying_to_edited(old, new):
    """A copy of the files that `apply` reads, with one change to the backend's."""
    srt = Path(attention_registry.__file__).parents[2]
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(BACKENDS):
        copy, stock = Path(folder), BACKENDS["aiter"]
        for name in (BACKEND_FILE, "models/deepseek_v2.py", "models/deepseek_common/attention_backend_handler.py"):  # fmt: skip
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(srt / name, copy / name)
        source = (copy / BACKEND_FILE).read_text()
        assert old in source
        (copy / BACKEND_FILE).write_text(source.replace(old, new))
        with mock.patch.object(attention_registry, "__file__", str(copy / BACKEND_FILE)):
            return [outcome(load_fix("mla-head-pad").apply), BACKENDS["aiter"] is not stock]


def before_aiter():
    with applied():
        imported = "sglang.srt.layers.attention.aiter_backend" in sys.modules
    return {"apply imports the backend": imported, "no AITER": verdict()}


def install_aiter():
    fake_aiter.install()
    from sglang.srt.layers.attention import aiter_backend

    aiter_backend._use_fp8_prefill_attn = True  # As on gfx950.
    return aiter_backend


def released_0_5_17(aiter_backend, arms, prefills):
    from head_pad_layer import prefill_error
    from k3repro_engine.fixes.mla_head_pad.rig import one_rank

    found = {name: verdict(*arm) for name, arm in arms.items()}
    with mock.patch.object(aiter_backend, "AiterIndicesUpdaterPrefill", side_effect=AssertionError("other")):  # fmt: skip
        found["another assertion"] = verdict()
    found["another kernel"] = applying_to_edited("mla_prefill_fwd", "mla_prefill_v2")
    found["reworded"] = applying_to_edited("_valid_heads", "supported")
    found["self-test unpatched"] = outcome(load_fix("mla-head-pad").self_test, TARGET)
    with one_rank() as server_args:
        found["unpatched"] = outcome(prefill_error, server_args, 12, [[5]])
        with applied() as fix:
            for name, (heads, steps) in prefills.items():
                launches.clear()
                fix.calls = 0
                error = prefill_error(server_args, heads, steps)
                found[name] = {
                    "error": error,
                    "calls": fix.calls,
                    "kernels": [[kernel, q.shape[1]] for kernel, q in launches if q is not None],
                    "planned": any(q is None for _, q in launches),
                    "padding": sum(float(q[:, heads:].float().abs().sum()) for _, q in launches if q is not None),
                }  # fmt: skip
            found |= unpadded_paths(server_args) | forms_for_aiter(server_args)
    return found | planted_faults(aiter_backend)


def forms_for_aiter(server_args):
    """The padded backend, under a layer that the fix does not steer."""
    from head_pad_layer import prefill_error
    from sglang.srt.models.deepseek_common import attention_backend_handler as handlers

    found = {}
    for name in ("MHA", "MLA"):
        choose = mock.Mock(return_value=handlers.AttnForwardMethod[name])
        with mock.patch.dict(handlers.AttentionBackendRegistry._handlers, aiter=choose):
            found[f"{name} for AITER"] = outcome(prefill_error, server_args, 12, [[5]])
    return found


def unpadded_paths(server_args):
    from k3repro_engine.fixes.mla_head_pad.rig import Request, Rig
    from sglang.srt.layers.radix_attention import RadixAttention
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    rig = Rig(server_args, "cpu", requests=1, length=8)
    backend, prefill = rig.backend(12), rig.batch([Request(0, 2)])
    absorbed = RadixAttention(12, 576, 1.0, 1, 0, v_head_dim=512)
    expanded = RadixAttention(12, 192, 1.0, 12, 0, v_head_dim=128)
    q, fp8_runner = rig.random(2, 12, 576), rig.runner(12)
    fp8_runner.kv_cache_dtype = torch.float8_e4m3fn
    found = {
        "expanded form": outcome(backend.forward, q, q, q, expanded, prefill),
        "graph state": outcome(backend.init_cuda_graph_state, 1, 1),
        "graph metadata": outcome(backend.init_forward_metadata_out_graph, prefill),
        "FP8 runner": outcome(BACKENDS["aiter"], fp8_runner),
    }
    for mode in ("DECODE", "TARGET_VERIFY", "DRAFT_EXTEND_V2"):
        batch = dataclasses.replace(prefill, forward_mode=ForwardMode[mode])
        found[f"{mode} metadata"] = outcome(backend.init_forward_metadata, batch)
        found[mode] = outcome(backend.forward, q, q, q, absorbed, batch)
    return found


def planted_faults(aiter_backend):
    from k3repro_engine.fixes.mla_head_pad import backend
    from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry

    def after_the_kernel(spoil):
        def kernel(q, kv_buffer, o, *rest):
            mla.mla_prefill_fwd(q, kv_buffer, o, *rest)
            spoil(o)

        return mock.patch.object(aiter_backend, "mla_prefill_fwd", kernel)

    def cut(function):
        return mock.patch.object(backend, "real_heads", function)

    faults = {
        "no fault": contextlib.nullcontext(),
        "the last 12 heads": cut(lambda o, count: o[:, -count:].flatten(1)),
        "cut as if packed": cut(lambda o, count: o.flatten()[: len(o) * count * 512].view(len(o), -1)),
        "one NaN": after_the_kernel(lambda o: o[-1, 11, :1].fill_(torch.nan)),
        "no routing": mock.patch.dict(AttentionBackendRegistry._handlers, aiter=AttentionBackendRegistry.get_handler("triton")),
    }  # fmt: skip
    found = {}
    for name, fault in faults.items():
        with fault:
            found[name] = self_test()
    return found


def released_0_5_23(aiter_backend):
    stock = dict(BACKENDS), dict(vars(aiter_backend))
    found = {"as released": verdict()}
    found["unchanged"] = stock == (BACKENDS, vars(aiter_backend))
    with mock.patch.object(aiter_backend.AiterAttnBackend, "pad_heads", lambda _, x, to: torch.cat([x[:, :4], x], 1)):  # fmt: skip
        found["padded wrongly"] = verdict()
    # This leaves the path that 0.5.19 to 0.5.21 take with 12 heads.
    with mock.patch.object(aiter_backend, "_use_fp8_prefill_attn", False):
        found["falls back"] = verdict()
    return found | {"mended": self_test()}


def observe(release, **arguments):
    found = before_aiter()
    run = {"0.5.17": released_0_5_17, "0.5.23": released_0_5_23}[release]
    return found | run(install_aiter(), **arguments)


if __name__ == "__main__":
    job.run(observe)
