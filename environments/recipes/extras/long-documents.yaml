# A long text to read, and an answer of ordinary length.
workloads:
  long-documents:
    prompts: text
    input_tokens: 32768
    output_tokens: 512
    concurrency: [1, 4, 8]
    requests_per_stream: 2
    repeats: 3
