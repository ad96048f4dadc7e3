extends: cpu-sglang-0.5.23
description: >-
  A later release with the same flags, variables and torch, so that a recipe's runs on the two are
  one series.
lock: ../locks/cpu-sglang-1.0.1.txt
