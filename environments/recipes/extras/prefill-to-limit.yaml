# Cold prefill above 172k. A length that the server's cache cannot hold is skipped.
server:
  # Attention grows with the square of the length, and nothing is sent until the prefill ends.
  stall_timeout_s: 3600

workloads:
  prefill-256k: &cold
    input_tokens: 262144
    output_tokens: 1
    concurrency: [1]
    requests_per_stream: 1
    repeats: 3
    warmup_tokens: 0
  prefill-512k: {<<: *cold, input_tokens: 524288}
  # Kimi K3's context, less the 7 tokens that SGLang keeps free after a prompt.
  prefill-limit: {<<: *cold, input_tokens: 1048569}
