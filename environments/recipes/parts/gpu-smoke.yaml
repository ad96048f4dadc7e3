# What rocm-smoke and cuda-smoke share. They try the image, the container tool, the driver and the
# compilers on one GPU. None of Kimi K3's own kernels runs.
model: smollm2-135m-instruct
same_prompts: true

server:
  # A first launch compiles kernels, and so may a first request.
  startup_timeout_s: 1800
  stall_timeout_s: 600
  flags:
    # SGLang's GPU kernels take no float32.
    dtype: bfloat16
    # The default differs from one GPU to the next, and its kernels are built for some shapes only.
    # Triton's take this model's 9 query heads over 3 key heads of size 64 on all of them.
    attention-backend: triton
    context-length: 8192
    # Left alone, the cache would fill the GPU with millions of tokens, and graphs would be captured
    # for batches that never come.
    max-total-tokens: 65536
    max-running-requests: 16
    cuda-graph-max-bs-decode: 16
    # So that the long prompt takes several chunks, as Kimi K3's does.
    chunked-prefill-size: 2048

arms:
  baseline: {}

workloads:
  sweep:
    input_tokens: 1024
    output_tokens: 128
    concurrency: [1, 16]
    requests_per_stream: 4
    repeats: 2
  sampled:
    input_tokens: 1024
    output_tokens: 128
    concurrency: [16]
    requests_per_stream: 4
    sampling: {temperature: 1, top_p: 0.95}
  prefill:
    input_tokens: 8000
    output_tokens: 1
    concurrency: [1]
    warmup_tokens: 0

checks:
  # The reference is float32 on the CPU, so the limit is the ceiling on KL, and not an exact one.
  logits:
    reference: transformers
    decode_tokens: 32
