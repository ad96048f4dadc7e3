"""Workarounds that let DSpark run on a CPU. What it accepts stays its own decision."""

import functools
from typing import Any

from .imports import after_import

RELEASE = "0.5.16"


def install() -> None:
    after_import("sglang.srt.arg_groups.speculative_hook", accept_the_cpu)
    after_import("sglang.srt.models.dflash", keep_embeddings_in_float32, keep_no_stream_alive)
    after_import("sglang.kernels.ops.speculative.cache_locs", read_cache_slots_in_torch)
    after_import("sglang.srt.mem_cache.allocation", write_cache_slots_in_torch)
    after_import("sglang.kernels.ops.speculative.reject_sampling", verify_possible_tokens_only)


def accept_the_cpu(hook: Any) -> None:
    """The first check of DSpark's arguments refuses every device but `cuda`."""
    check = hook._handle_dspark

    def check_as_cuda(arguments: Any) -> None:
        device, arguments.device = arguments.device, "cuda"
        check(arguments)
        arguments.device = device

    hook._handle_dspark = check_as_cuda


def keep_embeddings_in_float32(dflash: Any) -> None:
    """The runner casts a draft's embeddings to bfloat16, whatever the model's type."""
    forward = dflash.DFlashDraftModel.forward

    @functools.wraps(forward)
    def forward_uncast(self: Any, ids: Any, positions: Any, batch: Any, **options: Any) -> Any:
        options["input_embeds"] = batch.input_embeds
        return forward(self, ids, positions, batch, **options)

    dflash.DFlashDraftModel.forward = forward_uncast


def keep_no_stream_alive(dflash: Any) -> None:
    """Each step ties a tensor's memory to the current stream, and a CPU has none."""
    dflash.torch.Tensor.record_stream = lambda tensor, stream: None


def read_cache_slots_in_torch(cache_locs: Any) -> None:
    """On a CPU, a block's slots in the KV cache are looked up by a compiled kernel."""

    def read(
        req_pool_indices: Any, req_to_token: Any, start_offset: Any, end_offset: Any, **_sizes: Any
    ) -> Any:
        return req_to_token[_spans(req_pool_indices, start_offset, end_offset)].long()

    cache_locs.assign_extend_cache_locs_func = read


def write_cache_slots_in_torch(allocation: Any) -> None:
    """Likewise the slots that are reserved for the next block."""

    def write(requests: Any, table: Any, starts: Any, ends: Any, slots: Any, _count: int) -> None:
        rows, columns = _spans(requests, starts, ends)
        table[rows, columns] = slots[: len(rows)].to(table.dtype)

    allocation.assign_req_to_token_pool_func = write


def _spans(requests: Any, starts: Any, ends: Any) -> tuple[Any, Any]:
    """The row and the column of every position from each request's start to its end."""
    import torch

    lengths = (ends - starts).long()
    shifts = (ends - lengths.cumsum(0)).repeat_interleave(lengths)
    return requests.repeat_interleave(lengths), shifts + torch.arange(len(shifts))


def verify_possible_tokens_only(reject_sampling: Any) -> None:
    """For speed: the interpreter would walk the whole vocabulary twice for each request.

    SGLang's own kernel still decides. It is shown the tokens that were proposed or that the target
    can draw, in their order, and no other token adds anything to its sums.
    """
    verify = reject_sampling.chain_speculative_sampling_triton

    def verify_narrowed(
        *, predicts: Any, candidates: Any, target_probs: Any, draft_probs: Any, **rest: Any
    ) -> None:
        matters = target_probs.flatten(0, 1).amax(dim=0) != 0
        matters[candidates] = True
        tokens, places = matters.nonzero().flatten(), matters.cumsum(0) - 1
        predicts.zero_()  # The kernel leaves the entries after a rejection as they were.
        verify(
            predicts=predicts,
            candidates=places[candidates],
            target_probs=target_probs[..., tokens],
            draft_probs=draft_probs[..., tokens],
            **rest,
        )
        predicts.copy_(tokens[predicts])

    reject_sampling.chain_speculative_sampling_triton = verify_narrowed
