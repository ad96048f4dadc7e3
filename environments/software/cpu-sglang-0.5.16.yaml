extends: cpu-sglang-0.5.23
description: >-
  The last release whose speculative verify step crashes on ROCm for want of top-k and top-p
  renormalisation. A CPU shows the same crash, so the fix is tested here. It has no Kimi K3.
lock: ../locks/cpu-sglang-0.5.16.txt
