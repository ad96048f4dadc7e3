extends: parts/cuda.yaml
description: SGLang's kimi-k3 branch at commit c6ad1f26, on CUDA 13. Wafer names no image.
image: docker.io/lmsysorg/sglang:kimi-k3
# The tag was pushed more than once. Third parties report this digest for the push of July 29, two
# days before Wafer's post. It has not been checked against the registry.
digest: sha256:6d9594a421be244f2af29d726158ebffe9c3c2b3f39b5b89affd8150a106e187
