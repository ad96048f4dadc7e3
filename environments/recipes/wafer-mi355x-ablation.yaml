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
    concurrency: [1, 24, 64]
    headline: [1, 24, 64]
    sources: {concurrency: wafer, headline: wafer}
  sweep-text: *levels
  sampled: null
