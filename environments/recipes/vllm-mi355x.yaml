extends: parts/vllm-k3.yaml
description: Wafer's workloads on Kimi K3 in vLLM, on one node of 8 MI355X, at TP8.
environment: rocm-vllm
hardware: mi355x
# Not the draft of the Wafer recipes. Its branch is locked to a commit on first use.
draft: {name: kimi-k3-dspark-inferact, repo: Inferact/Kimi-K3-DSpark}
sources: {environment: assumed, hardware: wafer, draft: upstream}

server:
  flags:
    mm-encoder-tp-mode: data
    max-num-batched-tokens: 4096
    compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, custom_ops: [+fused_rms_norm_gated]}
  env:
    VLLM_ROCM_USE_AITER: 1
    SAFETENSORS_FAST_GPU: 1
    VLLM_USE_BREAKABLE_CUDAGRAPH: 0
    # 8-bit activations for the experts, as in wafer-mi355x. Upstream's 1 means 4 bits.
    VLLM_ROCM_USE_AITER_MOE_SITUV2: a8w4
  sources:
    mm-encoder-tp-mode: upstream
    max-num-batched-tokens: upstream
    compilation-config: upstream
    VLLM_ROCM_USE_AITER: upstream
    SAFETENSORS_FAST_GPU: upstream
    VLLM_USE_BREAKABLE_CUDAGRAPH: upstream
    VLLM_ROCM_USE_AITER_MOE_SITUV2: assumed

arms:
  tuned:
    flags:
      speculative-config:
        method: dspark
        num_speculative_tokens: 7
        attention_backend: ROCM_AITER_MLA
        kv_cache_dtype: fp8
        draft_sample_method: probabilistic
        rejection_sample_method: block
    sources: {speculative-config: upstream}

# Those of wafer-mi355x, for want of vLLM's own.
expected:
  speculative: {stream_tok_s: 118, peak_tok_s: 952, peak_concurrency: 64, prefill_tok_s: 13000}
  plain: {stream_tok_s: 53.6, peak_tok_s: 807, peak_concurrency: 24, prefill_tok_s: 3370}
