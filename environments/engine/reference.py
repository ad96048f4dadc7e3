"""Job: reference logprobs from transformers, in float32, sharing no model code with SGLang."""

from typing import Any

from . import cpu, job


def capture(
    model_path: str, texts: dict[str, str], decode_tokens: int, top_k: int
) -> dict[str, object]:
    cpu.allow_torchvision()
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        model_path, dtype=torch.float32, attn_implementation="eager"
    ).eval()
    probes = []
    with torch.inference_mode():
        for name, text in texts.items():
            print(f"probe {name}", flush=True)
            prompt = tokenizer(text)["input_ids"]
            token_ids = _continue_greedily(model, prompt, decode_tokens)
            probes.append(
                {
                    "name": name,
                    "token_ids": token_ids,
                    "prompt_tokens": len(prompt),
                    "positions": _score(model, token_ids, top_k),
                }
            )
    method = f"transformers {transformers.__version__}, torch {torch.__version__}, float32"
    return {"method": method, "probes": probes}


def _continue_greedily(model: Any, prompt: list[int], count: int) -> list[int]:
    """Not `generate`, which would apply the model's own penalties and stop at its EOS."""
    import torch

    token_ids, fresh, cache = list(prompt), prompt, None
    for _ in range(count):
        output = model(torch.tensor([fresh]), past_key_values=cache, use_cache=True)
        fresh, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
        token_ids += fresh
    return token_ids


def _score(model: Any, token_ids: list[int], top_k: int) -> list[dict[str, object]]:
    """Every position from one forward pass, so that the reference depends on no cache."""
    import torch

    logprobs = model(torch.tensor([token_ids]), use_cache=False).logits[0, :-1].log_softmax(-1)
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
