"""The tensors of a Qwen3 and of a DSpark draft that often guesses its next token.

Nothing is trained. The model's layers only nudge a token's embedding, so its logits are close to
the product of that embedding and its output matrix. A draft's Markov head is just such a product,
and is given the same two matrices. It is wrong wherever the nudge decides.
"""

import math
from dataclasses import replace

from ..k3_mini.layout import Config, Draw

_EMBEDDINGS, _OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
# The spread of the logits. With less, too many tokens are likely for the sampling checks to judge.
_LOGITS = 20.0
# What a block adds to an embedding. With more, the draft is rarely right.
_NUDGE = 0.04
# What the draft's own layers add to its logits, as a share of them. That is only noise.
_DRAFT_NOISE = 0.005


def target(config: Config) -> dict[str, Draw]:
    return {
        **_vocabulary(config, config["hidden_size"]),
        **_layers(config, "model.layers"),
        "model.norm.weight": _constant(config["hidden_size"]),
    }


def draft(config: Config) -> dict[str, Draw]:
    hidden, shared = config["hidden_size"], _vocabulary(config, config["markov_rank"])
    return {
        "markov_head.markov_w1.weight": replace(shared[_EMBEDDINGS], same_as=_EMBEDDINGS),
        "markov_head.markov_w2.weight": replace(shared[_OUTPUT], same_as=_OUTPUT),
        "fc.weight": _matrix(hidden, hidden * len(config["target_layer_ids"])),
        "hidden_norm.weight": _constant(hidden),
        **_layers(config, "layers"),
        "norm.weight": _constant(hidden, _DRAFT_NOISE),
    }


def _vocabulary(config: Config, width: int) -> dict[str, Draw]:
    return {
        _EMBEDDINGS: Draw((config["vocab_size"], width), 1.0),
        _OUTPUT: _matrix(config["vocab_size"], width, _LOGITS),
    }


def _layers(config: Config, prefix: str) -> dict[str, Draw]:
    hidden, inner, head = (config[key] for key in ("hidden_size", "intermediate_size", "head_dim"))
    queries, keys = (head * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    layer = {
        "input_layernorm": _constant(hidden),
        "self_attn.q_proj": _matrix(queries, hidden),
        "self_attn.k_proj": _matrix(keys, hidden),
        "self_attn.v_proj": _matrix(keys, hidden),
        # Sharp attention, since an average over the window would be the same at every position.
        "self_attn.q_norm": _constant(head, 3.0),
        "self_attn.k_norm": _constant(head),
        "self_attn.o_proj": _matrix(hidden, queries, _NUDGE),
        "post_attention_layernorm": _constant(hidden),
        "mlp.gate_proj": _matrix(inner, hidden),
        "mlp.up_proj": _matrix(inner, hidden),
        "mlp.down_proj": _matrix(hidden, inner, _NUDGE / 2),
    }
    return {
        f"{prefix}.{index}.{name}.weight": draw
        for index in range(config["num_hidden_layers"])
        for name, draw in layer.items()
    }


def _matrix(rows: int, columns: int, gain: float = 1.0) -> Draw:
    return Draw((rows, columns), gain / math.sqrt(columns))


def _constant(size: int, value: float = 1.0) -> Draw:
    return Draw((size,), 0.0, mean=value)
