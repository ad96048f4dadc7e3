description: vLLM 0.35.0 on ROCm.
engine: vllm
runtime: container
vendor: amd
architectures: [gfx950]
# The tag follows those of earlier releases, and `k3repro lock` asks the registry for its digest.
image: docker.io/vllm/vllm-openai-rocm:v0.35.0
latest_tags: 'v\d+(\.\d+)+'
jit_paths: [/root/.cache/vllm, /root/.aiter, /root/.flydsl, /root/.triton]
