description: The whole pipeline on a small chat model and a CPU. Its speed says nothing about Kimi K3.
model: smollm2-135m-instruct
environment: cpu-sglang-0.5.23
hardware: cpu
same_prompts: true

server:
  startup_timeout_s: 600
  stall_timeout_s: 120
  flags:
    context-length: 2048
    max-total-tokens: 8192
    max-running-requests: 16

arms:
  baseline: {}

workloads:
  sweep:
    input_tokens: 64
    output_tokens: 16
    concurrency: [1, 2, 4]
    requests_per_stream: 2
    repeats: 2
    warmup_tokens: 4

checks:
  logits:
    reference: transformers
    decode_tokens: 16
    max_logprob_error: 0.001

# On two cores.
expected:
  load_s: 25
  plain: {stream_tok_s: 10, peak_tok_s: 25, peak_concurrency: 4, at_input_tokens: 64, prefill_tok_s: 400}
