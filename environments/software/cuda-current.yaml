extends: parts/cuda.yaml
description: SGLang 0.5.23 on CUDA 13.
# Third parties report two different digests for this tag, so `k3repro lock` asks the registry.
image: docker.io/lmsysorg/sglang:v0.5.23
