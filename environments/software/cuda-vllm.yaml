description: vLLM 0.35.0 on CUDA 13.
engine: vllm
runtime: container
vendor: nvidia
architectures: [sm90, sm100, sm103]
min_driver: 580
# The tag follows those of earlier releases, and `k3repro lock` asks the registry for its digest.
image: docker.io/vllm/vllm-openai:v0.35.0
latest_tags: 'v\d+(\.\d+)+'
jit_paths: [/root/.cache/vllm, /root/.cache/flashinfer, /root/.triton]
