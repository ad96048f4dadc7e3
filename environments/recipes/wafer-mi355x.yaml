extends: parts/wafer.yaml
description: Wafer's Kimi K3 deployment on one node of 8 MI355X, at TP8.
environment: rocm-day0
hardware: mi355x
nodes: 1
sources: {environment: assumed, hardware: wafer, nodes: wafer}

server:
  flags:
    tp-size: 8
    dtype: bfloat16
    # Naming AITER here would multiply the memory fraction by 0.85.
    attention-backend: triton
    disable-radix-cache: true
    # All three follow the sweep's top level. Left alone, DSpark caps running requests at 48.
    max-running-requests: 80
    max-mamba-cache-size: 80
    cuda-graph-max-bs-decode: 80
  env:
    # Without these the experts are unpacked from MXFP4, and leave no room for a cache.
    SGLANG_USE_AITER: 1
    SGLANG_AITER_K3_OPT: 1
    AITER_FLYDSL_FORCE: 1
    AITER_SITUV2_A8W4: 1
  sources:
    tp-size: wafer
    dtype: upstream
    attention-backend: upstream
    disable-radix-cache: upstream
    max-running-requests: assumed
    max-mamba-cache-size: assumed
    cuda-graph-max-bs-decode: assumed
    SGLANG_USE_AITER: upstream
    SGLANG_AITER_K3_OPT: upstream
    AITER_FLYDSL_FORCE: upstream
    AITER_SITUV2_A8W4: upstream

arms:
  tuned:
    flags:
      # DSpark keeps 9 KDA states for a request, so 80 requests take 38 GiB, and their graphs 20.
      # What is left must hold both the long prompt's cache and a prefill's activations: at 0.86 the
      # cache is too small, and at 0.885 less is free than any server is known to have survived on.
      # `enable-linear-replayssm-spec` would free most of the 38, but the day-0 ROCm images are
      # reported not to have it.
      mem-fraction-static: 0.875
    sources: {mem-fraction-static: assumed, fixes: wafer}
    fixes:
      top-k-renorm: {}
      # If it cannot be applied, these flags are left out, and prefill stays on Triton.
      mla-head-pad:
        flags:
          prefill-attention-backend: aiter
          # Both verifying and drafting would otherwise follow the prefill backend.
          speculative-attention-mode: decode
          speculative-draft-attention-backend: triton
        sources:
          prefill-attention-backend: upstream
          speculative-attention-mode: assumed
          speculative-draft-attention-backend: upstream

workloads:
  sweep: &levels
    # Wafer's peaks are at 24 without speculation and at 64 with it.
    concurrency: [1, 2, 4, 8, 16, 24, 32, 48, 64, 80]
    # Its gain at "moderate load" must lie at one of the lower ones.
    also_repeat: [2, 4, 8, 16]
    repeats:
      settle:
        - {arm: tuned, at: 1, metric: stream_tok_s, value: 118}
        - {arm: tuned, at: peak, value: 952}
        - {arm: tuned, at: 1, metric: stream_tok_s, value: 2.2, over_baseline: true}
        - {arm: tuned, at: peak, value: 1.18, over_baseline: true}
    sources: {concurrency: assumed, also_repeat: assumed, repeats: assumed}
  sweep-text: *levels
  prefill:
    repeats:
      settle:
        - {arm: baseline, at: 1, metric: ttft_p50_ms, value: 51000}
        - {arm: baseline, at: 1, metric: prefill_tok_s, value: 4000, up_to: 7000}
        - {arm: tuned, at: 1, metric: prefill_tok_s, value: 2, up_to: 3, over_baseline: true}
    sources: {repeats: assumed}
  prefill-32k:
    repeats:
      settle:
        - {arm: tuned, at: 1, metric: prefill_tok_s, value: 13000}
    sources: {repeats: assumed}

# Wafer's figures. Those without speculation are its tuned ones, less the gains that it states.
expected:
  speculative: {stream_tok_s: 118, peak_tok_s: 952, peak_concurrency: 64, prefill_tok_s: 13000}
  plain: {stream_tok_s: 53.6, peak_tok_s: 807, peak_concurrency: 24, prefill_tok_s: 3370}
