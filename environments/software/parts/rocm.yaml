# What SGLang's ROCm images for MI350X and MI355X share.
runtime: container
vendor: amd
architectures: [gfx950]
# Releases are in lmsysorg/sglang, and nightlies, which end in their date, in lmsysorg/sglang-rocm.
latest_tags: 'v\d+(\.\d+)+(\.post\d+)?-rocm720-mi35x(-\d{8})?'

jit_paths:
  # AITER compiles into its own package, beside the modules that the image has built already.
  - /sgl-workspace/aiter/aiter/jit
  - /root/.aiter
  - /root/.flydsl
  - /root/.cache/comgr
  # SGLang 0.5.23 sends its own kernels and Triton's here. Up to 0.5.17 they go to the next two.
  - /root/.cache/sglang
  - /root/.cache/tvm-ffi
  - /root/.triton
