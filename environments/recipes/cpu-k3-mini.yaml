description: >-
  SGLang's own Kimi K3 class on a small model and a CPU. The weights are random, and the speed says
  nothing about Kimi K3.
model: k3-mini
environment: cpu-sglang-0.5.23
hardware: cpu
same_prompts: true

server:
  startup_timeout_s: 600
  stall_timeout_s: 300
  flags:
    context-length: 1024
    max-total-tokens: 4096
    max-running-requests: 4
    disable-radix-cache: true
    # Nothing is compiled, so there is nothing to warm up.
    skip-server-warmup: true
  env:
    # SGLang's CPU engine runs KDA only with AMX kernels. Without it, SGLang launches its Triton
    # kernels, and would look for a GPU to launch them on.
    SGLANG_USE_CPU_ENGINE: 0
    TRITON_INTERPRET: 1
    CUDA_VISIBLE_DEVICES: ""
    # The convolution's state is otherwise bfloat16, whatever the model's type.
    SGLANG_MAMBA_CONV_DTYPE: float32
    # The interpreter is one thread of Python, and idle OpenMP threads would spin beside it.
    OMP_NUM_THREADS: 1
    # Spares the import of every other model.
    SGLANG_EXTERNAL_MODEL_PACKAGE: k3repro_engine.cpu.models

arms:
  baseline: {}

workloads:
  sweep:
    input_tokens: 16
    output_tokens: 4
    concurrency: [1, 2]
    requests_per_stream: 2
    warmup_tokens: 2

checks:
  logits:
    reference: plain-k3
    decode_tokens: 8
    max_logprob_error: 0.001
    # Triton's interpreter would take longer over this than over all the rest.
    under_load: false

# On two cores.
expected:
  load_s: 30
  plain: {stream_tok_s: 3.5, peak_tok_s: 3.8, peak_concurrency: 2, at_input_tokens: 16, prefill_tok_s: 20}
