extends: wafer-mi355x
description: >-
  Each of the two ROCm fixes alone on 8 MI355X, beside the baseline and the crash that speculation
  has without its fix. It takes four loads.

arms:
  tuned: null
  renorm-only:
    flags: &speculation
      speculative-algorithm: DSPARK
      speculative-dspark-block-size: 7
      mem-fraction-static: 0.875
    sources: &speculation-sources
      speculative-algorithm: wafer
      speculative-dspark-block-size: upstream
      mem-fraction-static: assumed
      fixes: wafer
    fixes:
      top-k-renorm: {}
  pad-only:
    sources: {fixes: wafer}
    fixes:
      mla-head-pad:
        flags: {prefill-attention-backend: aiter}
        sources: {prefill-attention-backend: upstream}
  # A release that has mended the crash fails this arm. Leave it out with --set arms.unfixed=null.
  unfixed:
    flags: *speculation
    sources: *speculation-sources
    expect_failure: top_k_renorm_prob

workloads:
  sweep: &levels
    concurrency: [1, 2, 4, 8, 16, 24, 64]
    headline: [1, 24, 64]
    repeats:
      settle:
        - {arm: renorm-only, at: 1, metric: stream_tok_s, value: 118}
        - {arm: renorm-only, at: 1, metric: stream_tok_s, value: 2.2, over_baseline: true}
    sources: {concurrency: assumed, headline: wafer, repeats: assumed}
  sweep-text: *levels
  prefill:
    repeats:
      settle:
        - {arm: baseline, at: 1, metric: ttft_p50_ms, value: 51000}
        - {arm: baseline, at: 1, metric: prefill_tok_s, value: 4000, up_to: 7000}
        - {arm: pad-only, at: 1, metric: prefill_tok_s, value: 2, up_to: 3, over_baseline: true}
    sources: {repeats: assumed}
  prefill-32k:
    repeats:
      settle:
        - {arm: pad-only, at: 1, metric: prefill_tok_s, value: 13000}
    sources: {repeats: assumed}
  sampled: null
