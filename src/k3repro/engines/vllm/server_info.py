"""What vLLM's `/server_info` means."""

from typing import Any

from k3repro.core.reference import Setup
from k3repro.core.specs import Recipe
from k3repro.engines.client import Resolved
from k3repro.engines.vllm.flags import (
    FAKES_ACCEPTANCE,
    SIZE_FLAGS,
    SPECULATION,
    fakes_acceptance,
    json_flag,
)

_GROUPS = ("model", "cache", "parallel", "scheduler", "attention", "kernel", "load")
# The flags whose settings have another name.
_RENAMED = {"kv-cache-dtype": "cache_dtype", "attention-backend": "backend"}
_DECIDES_ROUNDING = (
    *(flag.replace("-", "_") for flag in SIZE_FLAGS.values()),
    *("quantization", "cache_dtype", "mamba_cache_dtype", "mamba_ssm_cache_dtype"),
    *("backend", "mla_prefill_backend", "moe_backend", "enable_expert_parallel"),
    *("disable_custom_all_reduce", "max_num_batched_tokens", "use_prefill_query_quantization"),
)
_CHOOSE_KERNELS = ("VLLM_ROCM_USE_AITER", "VLLM_ROCM_USE_AITER_MOE_SITUV2")


def resolved(info: dict[str, Any]) -> Resolved:
    settings, speculation = _settings(info), _group(info, "speculative")
    replicas, variables = settings.get("data_parallel_size") or 1, info.get("vllm_env") or {}
    cap, capacity = settings.get("max_num_seqs"), settings.get("kv_cache_size_tokens")
    rounding = {name: settings.get(name) for name in _DECIDES_ROUNDING}
    rounding["speculative_method"] = speculation.get("method")
    rounding |= {name: variables.get(name) for name in _CHOOSE_KERNELS}
    return Resolved(
        version=info.get("version"),
        served_name=settings.get("served_model_name"),
        setup=Setup(
            engine=f"vLLM {info['version']}" if info.get("version") else None,
            dtype=str(settings["dtype"]).removeprefix("torch.") if "dtype" in settings else None,
            settings={
                name: str(value)
                for name, value in sorted(rounding.items())
                if value not in (None, False, "auto")
            },
        ),
        speculates=bool(speculation),
        request_cap=cap and cap * replicas,
        token_capacity=capacity and capacity * replicas,
        context_tokens=settings.get("max_model_len"),
        spare_tokens=0,
        chunk_tokens=settings.get("max_num_batched_tokens") or 0,
        # It lists every variable that it knows, with its default.
        variables=[name for name, value in variables.items() if value],
    )


def clashes(recipe: Recipe, arm: str, info: dict[str, Any]) -> list[str]:
    flags, speculation = recipe.settings(arm).flags, _group(info, "speculative")
    sizes = {flag: flags.get(flag, 1) for flag in SIZE_FLAGS.values()}
    found = _unequal(sizes | {"nnodes": recipe.nodes}, _settings(info))
    method = {"method": recipe.topology(arm).speculation}
    found += _unequal(method, {"method": speculation.get("method")}, "speculative ")
    if fakes_acceptance(speculation):
        found.append(f"real acceptance where the server has synthetic: {FAKES_ACCEPTANCE}")
    device = _group(info, "device").get("device")
    if (device == "cpu") != (recipe.hardware.vendor == "cpu"):
        found.append(f"hardware {recipe.hardware.name} where the server has {device}")
    return found


def differences(recipe: Recipe, arm: str, info: dict[str, Any]) -> list[str]:
    flags = recipe.settings(arm).flags
    plain = {name: value for name, value in flags.items() if not name.endswith("-config")}
    for name in [name for name in plain if name.startswith("no-")]:
        plain[name.removeprefix("no-")] = not plain.pop(name)
    speculation = _unequal(json_flag(flags, SPECULATION), _group(info, "speculative"))
    return [*_unequal(plain, _settings(info)), *speculation]


def _unequal(flags: dict[str, Any], settings: dict[str, Any], prefix: str = "") -> list[str]:
    """A flag that the server does not report cannot be compared."""
    found = []
    for name, value in flags.items():
        served = settings.get(_RENAMED.get(name, name.replace("-", "_")), value)
        # It gives a dtype or a backend by its path in Python, which has the name as one part.
        paths = str(served).lower().split(".") if isinstance(served, str) else []
        if value != served and str(value).lower() not in (str(served).lower(), *paths):
            found.append(f"{prefix}{name} {value} where the server has {served}")
    return found


def _settings(info: dict[str, Any]) -> dict[str, Any]:
    """Of two groups with a setting of one name, the earlier counts."""
    groups = (_group(info, group) for group in reversed(_GROUPS))
    return {name: value for group in groups for name, value in group.items()}


def _group(info: dict[str, Any], name: str) -> dict[str, Any]:
    return (info.get("vllm_config") or {}).get(f"{name}_config") or {}
