extends: parts/gpu-smoke.yaml
description: >-
  A small model on one NVIDIA GPU, in the image of wafer-b300 and wafer-b200. Its speed says nothing
  about Kimi K3.
environment: cuda-day0
hardware: h100
