extends: parts/wafer.yaml
description: >-
  Wafer's procedure at its full sizes, on a tiny generated model and draft and a CPU. It gets no
  verdict, and its speed means nothing.
model: rehearsal
draft: rehearsal-dspark
corpus: generated-sentences
environment: cpu-sglang-0.5.16
hardware: cpu

server:
  startup_timeout_s: 900
  flags:
    # This release has no parsers for Kimi K3.
    reasoning-parser: false
    tool-call-parser: false
    attention-backend: windowed
    cuda-graph-backend-prefill: disabled
    cuda-graph-backend-decode: disabled
    max-running-requests: 80
    # On a GPU, the first follows from the memory that is left, and the second is the default.
    max-total-tokens: 200000
    chunked-prefill-size: 16384
  env:
    # SGLang's CPU engine speculates only with AMX kernels. Without it, DSpark judges sampled tokens
    # in the Triton kernel that a GPU runs, and would look for a GPU to launch it on.
    SGLANG_USE_CPU_ENGINE: 0
    TRITON_INTERPRET: 1
    CUDA_VISIBLE_DEVICES: ""
    K3REPRO_CPU_WIDE_ROWS: 1

arms:
  tuned:
    fixes: [top-k-renorm]

# Only levels, repeats and numbers of requests differ from Wafer's recipes.
workloads:
  sweep: &fewer
    concurrency: [1, 80]
    requests_per_stream: 1
    min_requests: 1
    headline: [1]
    repeats: 3
  sweep-text: *fewer
  sampled: {concurrency: [2], requests_per_stream: 1}
  prefill: {repeats: 1}
  prefill-32k: {repeats: 1}

checks:
  # Random weights know no answers.
  accuracy: {dataset: generated-sums, questions: 8, floor: null}
  retrieval: {floor: false}

# On two cores that had other work too.
expected:
  load_s: 50
  speculative: {stream_tok_s: 80, peak_tok_s: 330, peak_concurrency: 80, prefill_tok_s: 36000}
  plain: {stream_tok_s: 100, peak_tok_s: 950, peak_concurrency: 80, prefill_tok_s: 50000}
