"""vLLM's sampling kernels, made fit for Triton's interpreter.

Three walk the vocabulary in small blocks, and the interpreter pays for each block. That of top-k
and top-p calls `.to` on a loop index, which is a plain `int` there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any


class _Kernel:
    """A function that is launched as `kernel[grid](...)`, and gets the grid first."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return partial(self._function, grid)


def adapt() -> None:
    from vllm.v1.sample.ops import topk_topp_sampler
    from vllm.v1.worker.gpu.sample import gumbel, logprob

    topk_topp_sampler.HAS_TRITON = False  # It then takes vLLM's own code in plain torch.
    logprob.compute_token_logprobs = _token_logprobs
    logprob._ranks_kernel = _Kernel(_ranks)
    gumbel._gumbel_sample_kernel = _Kernel(partial(_in_one_block, gumbel._gumbel_sample_kernel))


def _token_logprobs(logits: Any, token_ids: Any) -> Any:
    return logits.float().log_softmax(dim=-1).gather(-1, token_ids.long())


def _ranks(
    _: object, ranks: Any, logits: Any, __: int, token_ids: Any, *_a: Any, **_k: Any
) -> None:
    own = logits.gather(-1, token_ids.long()[:, None])
    ranks[:] = (logits >= own).sum(dim=-1)


def _in_one_block(kernel: Any, grid: tuple[int, int], *arguments: Any, **options: Any) -> None:
    """vLLM's own kernel. It fills only the first block's maximum, so the others must lose."""
    rows, blocks = grid
    block_maxima = arguments[2]
    block_maxima.fill_(float("-inf"))
    width = 1 << (blocks * options["BLOCK_SIZE"] - 1).bit_length()
    kernel[rows, 1](*arguments, **options | {"BLOCK_SIZE": width})
