extends: parts/rocm.yaml
description: SGLang 0.5.23 on ROCm 7.2. It has upstream's own versions of both of Wafer's fixes.
image: docker.io/lmsysorg/sglang:v0.5.23-rocm720-mi35x
# A third party's report, which has not been checked against the registry.
digest: sha256:1f45d56fa6708a62a74fdf4211616fb0d57c336131b45729d2646c6db309eff6
