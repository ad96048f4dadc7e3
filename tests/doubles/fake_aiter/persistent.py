"""The FP8 kernel, with the plan that comes before it and the reduction that follows."""

import math

import torch

from .common import attend, check, check_dense, launches

__all__ = [
    "get_ps_metadata_info_v1",
    "get_ps_metadata_v1",
    "mla_prefill_ps_asm_fwd",
    "mla_reduce_v1",
]


def get_ps_metadata_info_v1(batch_size, num_head_k, max_qlen, qlen_granularity=256):
    tiles = batch_size * math.ceil(max_qlen / qlen_granularity)
    shapes = [257, (tiles * num_head_k, 8), tiles + 1, (tiles, 2), tiles]
    return (2, torch.uint64), *((shape, torch.int32) for shape in shapes)


def get_ps_metadata_v1(
    seqlens_qo_indptr, pages_kv_indptr, context_lens, gqa_ratio, num_heads_k, work_metadata_ptrs,
    work_indptr, work_info, reduce_indptr, reduce_final_map, reduce_partial_map,
    qhead_granularity=1, qlen_granularity=256, kvlen_granularity=16, block_size=16, is_causal=True,
    need_lse=False,  # Later than 68e42f5f.
):  # fmt: skip
    launches.append(("get_ps_metadata_v1", None))
    # All that this plan holds is the head count that it was made for.
    work_info.fill_(gqa_ratio * num_heads_k)
    reduce_indptr.zero_()


def mla_prefill_ps_asm_fwd(
    Q, K, V, qo_indptr, kv_indptr, kv_page_indices, work_indptr, work_info_set, max_seqlen_q,
    softmax_scale, is_causal, splitData, splitLse, output, q_scale=None, k_scale=None, v_scale=None,
):  # fmt: skip
    check_dense(torch.float8_e4m3fn, Q=Q, K=K, V=V)
    check_dense(torch.bfloat16, output=output)
    heads = Q.shape[1]
    layouts = [x.shape[1:] for x in (Q, K, V, output)]
    check(
        layouts == [(heads, width) for width in (192, 192, 128, 128)], f"the layouts are {layouts}"
    )
    check(work_info_set[0, 0] == heads, "the plan is for another head count")
    launches.append(("mla_prefill_ps_asm_fwd", Q.clone()))
    k, v = (x.float()[kv_page_indices.long()] for x in (K, V))
    output.copy_(attend(Q, k, v, qo_indptr, kv_indptr, softmax_scale, is_causal))


def mla_reduce_v1(
    partial_output, partial_lse, reduce_indptr, reduce_final_map, reduce_partial_map, max_seqlen_q,
    num_kv_splits, final_output, final_lse=None,
):  # fmt: skip
    heads = final_output.shape[1]
    check(heads in (1, 2, 4, 8, 10, 16, 32, 40, 64, 128), f"no reduction for {heads} heads")
