"""Job: reference logprobs in float32, from a model that shares no code with SGLang."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import cpu, job

# A CPU serves the small K3 through Triton's interpreter, where every token costs. The first probe
# still crosses KDA's chunk of 64 tokens, and the others its sub-chunk of 16.
_FIRST_PROMPT_TOKENS = 72
_OTHER_PROMPT_TOKENS = 24


def capture(
    model_path: str, texts: dict[str, str], decode_tokens: int, top_k: int, computed_by: str
) -> dict[str, object]:
    import torch

    model = (_PlainK3 if computed_by == "plain-k3" else _Transformers)(model_path)
    probes = []
    with torch.inference_mode():
        for name, prompt in zip(texts, model.prompts(list(texts.values())), strict=True):
            print(f"probe {name}", flush=True)
            token_ids = model.continue_greedily(prompt, decode_tokens)
            probes.append(
                {
                    "name": name,
                    "token_ids": token_ids,
                    "prompt_tokens": len(prompt),
                    "positions": _score(model.logits, token_ids, top_k),
                }
            )
    return {"method": f"{model.name}, torch {torch.__version__}, float32", "probes": probes}


class _Transformers:
    def __init__(self, model_path: str) -> None:
        cpu.allow_torchvision()
        import torch
        import transformers

        self.name = f"transformers {transformers.__version__}"
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model_path)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            model_path, dtype=torch.float32, attn_implementation="eager"
        ).eval()

    def prompts(self, texts: list[str]) -> list[list[int]]:
        return [self._tokenizer(text)["input_ids"] for text in texts]

    def logits(self, token_ids: list[int]) -> Any:
        import torch

        return self._model(torch.tensor([token_ids]), use_cache=False).logits[0]

    def continue_greedily(self, prompt: list[int], count: int) -> list[int]:
        """Not `generate`, which would apply the model's own penalties and stop at its EOS."""
        import torch

        token_ids, fresh, cache = list(prompt), prompt, None
        for _ in range(count):
            output = self._model(torch.tensor([fresh]), past_key_values=cache, use_cache=True)
            fresh, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
            token_ids += fresh
        return token_ids


class _PlainK3:
    name = "k3repro's plain K3 forward pass"

    def __init__(self, model_path: str) -> None:
        import torch
        from tokenizers import Tokenizer

        from .k3_mini import forward

        # Its operations are so small that threads only wait for each other, on a busy machine long.
        torch.set_num_threads(1)
        self._model = forward.load(Path(model_path))
        self._tokenizer = Tokenizer.from_file(str(Path(model_path, "tokenizer.json")))

    def prompts(self, texts: list[str]) -> list[list[int]]:
        first, *others = (self._tokenizer.encode(text).ids for text in texts)
        return [first[:_FIRST_PROMPT_TOKENS], *(ids[:_OTHER_PROMPT_TOKENS] for ids in others)]

    def logits(self, token_ids: list[int]) -> Any:
        from .k3_mini import forward

        return forward.logits(self._model, token_ids)

    def continue_greedily(self, prompt: list[int], count: int) -> list[int]:
        token_ids = list(prompt)
        for _ in range(count):
            token_ids.append(int(self.logits(token_ids)[-1].argmax()))
        return token_ids


def _score(
    logits: Callable[[list[int]], Any], token_ids: list[int], top_k: int
) -> list[dict[str, object]]:
    """Every position from one forward pass, so that the reference depends on no cache."""
    logprobs = logits(token_ids)[:-1].log_softmax(-1)
    positions: list[dict[str, object]] = []
    for row, token_id in zip(logprobs, token_ids[1:], strict=True):
        best = row.topk(top_k)
        positions.append(
            {
                "token_id": token_id,
                "logprob": row[token_id].item(),
                "top_ids": best.indices.tolist(),
                "top_logprobs": best.values.tolist(),
            }
        )
    return positions


if __name__ == "__main__":
    job.run(capture)
