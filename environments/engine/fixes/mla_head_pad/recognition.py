"""Whether SGLang has the parts that the fix leans on.

The files are parsed, because importing them initialises the first GPU. Only names are compared,
so a branch that moved or reworded the code passes, and the self-test then judges its behaviour.
"""

import ast
from pathlib import Path

from ..base import Refusal

_NEEDS = {
    ("layers/attention/aiter_backend.py", "AiterAttnBackend"): {
        "num_attention_heads",
        "attn_tp_size",
        "init_forward_metadata",
        "forward_extend",
        "extend_prefix_lens_cpu",
        "tp_q_head_num",
        "mla_prefill_fwd",
    },
    ("models/deepseek_common/attention_backend_handler.py", "AttentionBackendRegistry"): {
        "register",
        "get_handler",
    },
    ("models/deepseek_v2.py", "DeepseekV2AttentionMLA"): {
        "num_local_heads",
        "current_attention_backend",
        "get_handler",
    },
}


def require_known(srt: Path) -> None:
    """`srt` is the folder of the package `sglang.srt`."""
    for (file, class_name), needed in _NEEDS.items():
        if missing := needed - _names_in(srt / file, class_name):
            raise Refusal(
                f"unrecognised SGLang: {class_name} in {file} lacks {', '.join(sorted(missing))}"
            )


def _names_in(path: Path, class_name: str) -> set[str]:
    try:
        module = ast.parse(path.read_bytes())
    except (OSError, SyntaxError) as error:
        raise Refusal(f"unrecognised SGLang: {error}") from error
    return {
        name
        for definition in module.body
        if isinstance(definition, ast.ClassDef) and definition.name == class_name
        for node in ast.walk(definition)
        for field in ("id", "attr", "name")
        if isinstance(name := getattr(node, field, None), str)
    }
