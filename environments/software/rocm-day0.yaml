extends: parts/rocm.yaml
description: >-
  SGLang's kimi-k3 branch of July 28, on ROCm 7.2. Wafer names no image. This one is reported to
  have the NameError in top-k renormalisation that the post describes.
# No digest of it is published, so `k3repro lock` asks the registry.
image: docker.io/lmsysorg/sglang-rocm:rocm720-mi35x-k3-20260728
