"""What an honest reasoning model writes, given a sum or a diary with codes in it."""

import re

_THINKING = "<|open|>think<|sep|>"
_ANSWERING = "<|close|>think<|sep|><|open|>response<|sep|>"


def reply(prompt):
    if codes := dict(re.findall(r"of the (\w+ \w+) vault is (\d+)", prompt)):
        return _recall(prompt, codes)
    first, second = map(int, re.findall(r"What is (\d+) \+ (\d+)", prompt)[-1])
    total = first + second + (first % 50 == 0)  # It errs about as often as K3 on GSM8K.
    return f" {first} + {second} = {total:,}\n#### {total:,}\n\nQuestion: What is 1 + 1?"


def _recall(prompt, codes):
    question = prompt[prompt.rindex(list(codes.values())[-1]) :]
    asked = sorted((vault for vault in codes if vault in question), key=question.index)
    listed = "\n".join(codes[vault] for vault in asked)
    if begun := re.search(r"(\w+ \w+) vault is$", prompt):
        return f" {codes[begun[1]]}.\n\n{listed}"
    thought = f"The diary names {len(codes)} vaults.{_ANSWERING}"
    return thought + listed if prompt.endswith(_THINKING) else listed
