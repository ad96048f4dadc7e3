# The most streams at which 9 in 10 requests start within 5 s and then get 20 tokens a second.
workloads:
  slo-search:
    prompts: text
    input_tokens: 1024
    output_tokens: 400
    concurrency: [4, 16, 32, 80]
    requests_per_stream: 4
    slo: {ttft_ms: 5000, tpot_ms: 50}
    search: true
    repeats: 3
    warmup_tokens: 32
