# Cold prefill below the 172k that the Wafer recipes already time.
workloads:
  prefill-8k: &cold
    input_tokens: 8192
    output_tokens: 1
    concurrency: [1]
    requests_per_stream: 1
    repeats: 5
    warmup_tokens: 0
  prefill-16k: {<<: *cold, input_tokens: 16384}
  prefill-32k: {<<: *cold, input_tokens: 32768}
  prefill-64k: {<<: *cold, input_tokens: 65536}
  prefill-128k: {<<: *cold, input_tokens: 131072}
