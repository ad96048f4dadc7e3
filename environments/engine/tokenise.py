"""Job: turn texts and chats into token ids, as a server with this model would."""

import inspect
from datetime import date
from typing import Any

from . import cpu, job

# Some templates print today's date, which would make each day's prompts different.
_TODAY = date(2026, 1, 1)


def tokenise(
    folder: str, texts: list[str], chats: list[list[dict[str, str]]], trust_remote_code: bool
) -> dict[str, object]:
    cpu.allow_torchvision()
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            return {
                "problem": "its tokenizer is code of its own; if you trust that, "
                "--set server.flags.trust-remote-code=true"
            }
        return {"problem": f"its tokenizer cannot be loaded ({_cause(error)}); fetch it again"}
    try:
        encoded_chats = [_encode_chat(tokenizer, chat) for chat in chats]
    except Exception as error:  # A template is a program, and can raise anything.
        return {
            "problem": f"its tokenizer has no chat template that works ({_cause(error)}); "
            "use the model's chat version, or give the workloads `prompts: random`"
        }
    options = {"add_special_tokens": False, "split_special_tokens": True}
    if "allow_special_tokens" in inspect.signature(tokenizer.encode).parameters:
        options = {"allow_special_tokens": False}  # Kimi's, which adds none.
    return {"texts": [tokenizer.encode(text, **options) for text in texts], "chats": encoded_chats}


def _encode_chat(tokenizer: Any, chat: list[dict[str, str]]) -> list[int]:
    """K3's template is Python, and marks what is special as it goes. So it must tokenise too."""
    clock = {"strftime_now": _TODAY.strftime} if tokenizer.chat_template else {}
    ids: list[int] = tokenizer.apply_chat_template(
        chat, tokenize=True, add_generation_prompt=True, return_dict=False, **clock
    )
    return ids


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:120]


if __name__ == "__main__":
    job.run(tokenise)
