# Chat, with some long answers and a few long prompts whose prefill holds the others up.
workloads:
  mixed:
    prompts: text
    mix:
      - {input_tokens: 512, output_tokens: 256, weight: 70}
      - {input_tokens: 1024, output_tokens: 2048, weight: 10}
      - {input_tokens: 4096, output_tokens: 400, weight: 17}
      - {input_tokens: 32768, output_tokens: 200, weight: 3}
    concurrency: [24]
    requests_per_stream: 8
    repeats: 3
    slo: {ttft_ms: 5000, tpot_ms: 50}
