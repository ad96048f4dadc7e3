extends: parts/wafer-nvidia.yaml
description: >-
  Wafer's Kimi K3 deployment on one node of 8 B300, at TP8 with the MLA cache sharded by decode
  context parallelism.
hardware: b300
nodes: 1
sources: {hardware: wafer, nodes: wafer}

server:
  flags:
    tp-size: 8
    dcp-size: 8
    disable-custom-all-reduce: true
  sources:
    tp-size: wafer
    dcp-size: wafer
    disable-custom-all-reduce: upstream

workloads:
  sweep: &claims
    repeats:
      settle:
        - {arm: tuned, at: 1, metric: stream_tok_s, value: 172}
        - {arm: tuned, at: peak, value: 1568}
    sources: {repeats: assumed}
  sweep-text: *claims
  prefill:
    repeats:
      settle:
        - {arm: baseline, at: 1, metric: ttft_p50_ms, value: 23000}
    sources: {repeats: assumed}

# Wafer's figures. Those without speculation take away the gains that it states for MI355X.
expected:
  speculative: {stream_tok_s: 172, peak_tok_s: 1568, peak_concurrency: 64, prefill_tok_s: 7480}
  plain: {stream_tok_s: 78, peak_tok_s: 1329, peak_concurrency: 24, prefill_tok_s: 7480}
