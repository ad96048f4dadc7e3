"""The BF16 kernels."""

import torch

from .common import attend, check, check_dense, launches


def mla_prefill_fwd(
    q, kv_buffer, o, qo_indptr, kv_indptr, kv_indices, kv_last_page_lens, max_seqlen_q,
    sm_scale=None, logit_cap=0.0, num_kv_splits=None,
):  # fmt: skip
    check_dense(torch.bfloat16, q=q, kv_buffer=kv_buffer, o=o)
    check_dense(torch.int32, qo_indptr=qo_indptr, kv_indptr=kv_indptr, kv_indices=kv_indices)
    check(logit_cap <= 0, "no logit cap")
    check(q.shape[1] in (16, 128), f"takes 16 or 128 heads, not {q.shape[1]}")
    check(q.shape[2:] == (576,) and kv_buffer.shape[1:] == (1, 1, 576), "takes latents 576 wide")
    check(o.shape == (*q.shape[:2], 512), f"the output is {o.shape}")
    check(kv_last_page_lens.tolist() == [1] * (len(kv_indptr) - 1), "pages hold one token")
    check(max_seqlen_q >= qo_indptr.diff().max(), "the grid does not cover the longest request")
    launches.append(("mla_prefill_fwd", q.clone()))
    latents = kv_buffer[kv_indices.long(), 0]
    o.copy_(attend(q, latents, latents[..., :512], qo_indptr, kv_indptr, sm_scale or 576**-0.5))
    return o, torch.empty(len(q), 1, q.shape[1], 1)


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *, softmax_scale, causal
):
    check(q.shape[2] <= 256, "takes heads at most 256 wide")
    launches.append(("flash_attn_varlen_func", q.clone()))
    return attend(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal).to(q.dtype)
