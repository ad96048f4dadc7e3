extends: parts/gpu-smoke.yaml
description: >-
  A small model on one AMD GPU, in the image of wafer-mi355x. Its speed says nothing about Kimi K3.
environment: rocm-day0
hardware: mi355x

server:
  # As in wafer-mi355x, so that AITER is loaded, and compiles what it lacks.
  env: {SGLANG_USE_AITER: 1}
