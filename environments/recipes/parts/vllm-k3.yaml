# What Kimi K3 on vLLM needs on either vendor's GPUs. Here `upstream` is vLLM's own recipe,
# recipes/models/moonshotai/Kimi-K3.yaml in its repository.
extends: wafer-workloads.yaml
nodes: 1

server:
  flags:
    trust-remote-code: true
    tensor-parallel-size: 8
    gpu-memory-utilization: 0.95
    reasoning-parser: kimi_k3
    enable-auto-tool-choice: true
    tool-call-parser: kimi_k3
    # SGLang's recipes keep the KV cache in bfloat16.
    kv-cache-dtype: fp8
    max-num-seqs: 128
    # vLLM starts only if its cache holds one request this long. The longest here has 172,000 tokens.
    max-model-len: 196608
    # As in the Wafer recipes. Prompts share no more than a chat template.
    no-enable-prefix-caching: true
  env:
    # vLLM's default of 300 would end a step that the stall timeout still waits for.
    VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: 3600
  sources:
    trust-remote-code: upstream
    tensor-parallel-size: upstream
    gpu-memory-utilization: upstream
    reasoning-parser: upstream
    enable-auto-tool-choice: upstream
    tool-call-parser: upstream
    kv-cache-dtype: upstream
    max-num-seqs: assumed
    max-model-len: assumed
    no-enable-prefix-caching: assumed
    VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS: assumed

arms:
  tuned: {}
  baseline: {}

workloads:
  sweep: &levels
    concurrency: [1, 2, 4, 8, 16, 24, 32, 48, 64, 80, 96, 128]
    sources: {concurrency: assumed}
  sweep-text: *levels
