# What SGLang's ROCm images for MI350X and MI355X share.
runtime: container
vendor: amd
architectures: [gfx950]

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
