"""The requests that reach speculative decoding's renormalisation. Ordinary ones never do."""

from k3repro.core.errors import ServerError
from k3repro.core.progress import step
from k3repro.engines.client import Client
from k3repro.engines.sglang.client import SglangClient
from k3repro.loadgen.random_prompts import random_prompts

_PROMPT_TOKENS = 16
_NEW_TOKENS = 32
# SGLang reads 2**30 as no top-k at all.
_LARGEST_TOP_K = 2**30 - 1


def send_sampled_requests(api: Client, vocab_size: int) -> None:
    """A greedy batch skips both functions, and one whose every top-k is small takes a sparse path.

    Each request is sent alone, which is sure to reach its function, and then all as one batch,
    which is how real traffic gets there.
    """
    native = SglangClient(api.url, api.timeout_s, api.key)
    # Both are given each time, or the model's generation_config.json could supply one.
    plain = {"temperature": 1.0, "top_k": -1, "top_p": 1.0}
    beyond_vocabulary, nucleus = plain | {"top_k": _LARGEST_TOP_K}, plain | {"top_p": 0.9}
    batches = [[beyond_vocabulary], [nucleus], [{"temperature": 0.0}, plain, nucleus]]
    length = {"max_new_tokens": _NEW_TOKENS, "ignore_eos": True}
    with step("Sending the sampled requests that reach top-k and top-p renormalisation"):
        for number, batch in enumerate(batches):
            prompts = random_prompts(("sampling", number), len(batch), _PROMPT_TOKENS, vocab_size)
            try:
                answers = native.generate_batch(prompts.tolist(), [s | length for s in batch])
            except ServerError as error:
                raise ServerError(f"on requests that sample, {error}") from error
            counts = [answer.get("meta_info", {}).get("completion_tokens") for answer in answers]
            if counts != [_NEW_TOKENS] * len(batch):
                raise ServerError(
                    f"requests that sample got {counts} tokens, not {_NEW_TOKENS} each"
                )
