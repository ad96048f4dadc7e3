# An hour at one load, for each arm.
workloads:
  soak:
    prompts: text
    input_tokens: 1024
    output_tokens: 400
    concurrency: [24]
    requests_per_stream: 8
    soak_s: 3600
    warmup_tokens: 32
