description: >-
  The whole pipeline on vLLM, a small chat model and a CPU, with and without speculation. Its speed
  says nothing about Kimi K3.
model: smollm2-135m-instruct
environment: cpu-vllm-0.35.0
hardware: cpu
same_prompts: true

server:
  startup_timeout_s: 600
  # A check's answer comes whole, and a step of speculation can take seconds in Triton's interpreter.
  stall_timeout_s: 900
  flags:
    max-model-len: 2048
    max-num-seqs: 16
    kv-cache-memory-bytes: 500000000

arms:
  ngram:
    flags:
      # It drafts by finding the last tokens earlier in the text, and needs no second model.
      speculative-config:
        {method: ngram, num_speculative_tokens: 3, prompt_lookup_min: 1, prompt_lookup_max: 3}
  baseline: {}

# That of cpu-smoke, so that the two engines can be compared.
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
    # The hundreds that can tell a wrong sampler are too slow in Triton's interpreter.
    sampled_tokens: 0
