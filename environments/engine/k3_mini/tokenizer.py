"""A tokenizer with one token for each byte, in the files that transformers reads."""

_SPECIAL = {"bos": "<|begin|>", "eos": "<|end|>", "pad": "<|pad|>"}
SPECIAL_IDS = {f"{role}_token_id": 256 + index for index, role in enumerate(_SPECIAL)}
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
)


def files(vocab_size: int) -> dict[str, object]:
    letters = _byte_letters()
    tokens = [*letters, *_SPECIAL.values()]
    if vocab_size < len(tokens):
        raise ValueError(f"vocab_size must be at least {len(tokens)}, not {vocab_size}")
    # No text encodes to the rest, but the model can choose them, so each must decode to something.
    tokens += [f"{letters[ord(' ')]}t{index}" for index in range(len(tokens), vocab_size)]
    by_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": tokens.index(token), "content": token, "special": True, **matching}
                for token in _SPECIAL.values()
            ],
            "pre_tokenizer": by_bytes,
            "decoder": by_bytes,
            "model": {
                "type": "BPE",
                "vocab": {token: index for index, token in enumerate(tokens)},
                "merges": [],
            },
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "chat_template": _CHAT_TEMPLATE,
            **{f"{role}_token": token for role, token in _SPECIAL.items()},
        },
    }


def _byte_letters() -> list[str]:
    """How the format spells bytes: visible Latin-1 as itself, and the others from U+0100 on."""
    unseen = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return [chr(256 + unseen.index(byte) if byte in unseen else byte) for byte in range(256)]
