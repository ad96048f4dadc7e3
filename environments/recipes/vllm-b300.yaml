extends: parts/vllm-k3.yaml
description: Wafer's workloads on Kimi K3 in vLLM, on one node of 8 B300, at TP8.
environment: cuda-vllm
hardware: b300
# Not the draft of the Wafer recipes. Its branch is locked to a commit on first use.
draft: {name: kimi-k3-dspark-redhat, repo: RedHatAI/Kimi-K3-speculator.dspark}
sources: {environment: assumed, hardware: wafer, draft: upstream}

server:
  flags:
    load-format: fastsafetensors
    disable-flashinfer-autotune: true
    attention-backend: TOKENSPEED_MLA
    attention-config: {use_prefill_query_quantization: true, mla_prefill_backend: TOKENSPEED_MLA}
  env:
    VLLM_ALLREDUCE_USE_FLASHINFER: 1
    VLLM_USE_V2_MODEL_RUNNER: 1
  sources:
    load-format: upstream
    disable-flashinfer-autotune: upstream
    attention-backend: upstream
    attention-config: upstream
    VLLM_ALLREDUCE_USE_FLASHINFER: upstream
    VLLM_USE_V2_MODEL_RUNNER: upstream

arms:
  tuned:
    flags:
      speculative-config:
        method: dspark
        num_speculative_tokens: 8
        draft_sample_method: probabilistic
        rejection_sample_method: block
    sources: {speculative-config: upstream}

# Those of wafer-b300, for want of vLLM's own.
expected:
  speculative: {stream_tok_s: 172, peak_tok_s: 1568, peak_concurrency: 64, prefill_tok_s: 7480}
  plain: {stream_tok_s: 78, peak_tok_s: 1329, peak_concurrency: 24, prefill_tok_s: 7480}
