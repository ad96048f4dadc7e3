extends: parts/wafer-nvidia.yaml
description: Wafer's Kimi K3 deployment on two nodes of 8 B200, at TP16. One node cannot hold it.
hardware: b200
nodes: 2
sources: {hardware: wafer, nodes: wafer}

server:
  flags:
    tp-size: 16
    disable-flashinfer-autotune: true
    watchdog-timeout: 3600
    model-loader-extra-config: {enable_multithread_load: true}
  sources:
    tp-size: wafer
    disable-flashinfer-autotune: upstream
    watchdog-timeout: upstream
    model-loader-extra-config: upstream

arms:
  tuned:
    flags:
      # TP16 pads the experts, and every GPU holds the whole cache. At 0.85, that cache would be
      # 3 GiB above what the sweep needs, by a plan that was fitted to single nodes.
      mem-fraction-static: 0.86
    sources: {mem-fraction-static: assumed}

workloads:
  sweep: &claims
    repeats:
      settle:
        - {arm: tuned, at: 1, metric: stream_tok_s, value: 90}
        - {arm: tuned, at: peak, value: 498}
    sources: {repeats: assumed}
  sweep-text: *claims

# Wafer's figures. Those without speculation take away the gains that it states for MI355X.
# It gives no prefill time for B200, so the slowest that it gives is taken.
expected:
  speculative: {stream_tok_s: 90, peak_tok_s: 498, peak_concurrency: 64, prefill_tok_s: 3370}
  plain: {stream_tok_s: 41, peak_tok_s: 422, peak_concurrency: 24, prefill_tok_s: 3370}
