"""What the kernels share."""

import itertools

import torch

launches = []
"""The name of each kernel that ran, with a copy of its queries."""


class KernelError(RuntimeError):
    pass


def check(condition, message):
    if not condition:
        raise KernelError(message)


def check_dense(dtype, **tensors):
    """The assembly kernels get bare pointers."""
    for name, tensor in tensors.items():
        check(tensor.dtype == dtype, f"{name} is {tensor.dtype}, not {dtype}")
        check(tensor.is_contiguous(), f"{name} is not contiguous")


def attend(q, k, v, qo_indptr, kv_indptr, scale, causal=True):
    """Ragged attention on [tokens, heads, width], with each request's queries as its last tokens."""
    check(len(qo_indptr) == len(kv_indptr), "the two batch sizes differ")
    check((qo_indptr[-1], kv_indptr[-1]) == (len(q), len(k)), "the offsets do not cover the tokens")
    outputs = []
    spans = (itertools.pairwise(indptr.tolist()) for indptr in (qo_indptr, kv_indptr))
    for (q_start, q_end), (k_start, k_end) in zip(*spans, strict=True):
        queries = q[q_start:q_end].float().transpose(0, 1)
        keys, values = (x[k_start:k_end].float().transpose(0, 1) for x in (k, v))
        scores = queries @ keys.mT * scale
        if causal:
            visible = torch.ones(scores.shape[1:]).tril(keys.shape[1] - queries.shape[1])
            scores += visible.log()
        outputs.append((scores.softmax(-1) @ values).transpose(0, 1))
    return torch.cat(outputs)
