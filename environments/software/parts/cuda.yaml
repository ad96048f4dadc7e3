# What SGLang's CUDA 13 images share.
runtime: container
vendor: nvidia
architectures: [sm90, sm100, sm103]
min_driver: 580
# Releases. Nightlies are 'nightly-dev-\d{8}-[0-9a-f]{8}'.
latest_tags: 'v\d+(\.\d+)+(\.post\d+)?'

jit_paths:
  # SGLang 0.5.23 sends every compiler's output here. Up to 0.5.17 each has a folder of its own.
  - /root/.cache/sglang
  - /root/.cache/deep_gemm
  - /root/.cache/flashinfer
  - /root/.cache/tvm-ffi
  - /root/.triton
