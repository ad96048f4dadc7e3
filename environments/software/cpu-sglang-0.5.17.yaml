extends: cpu-sglang-0.5.23
description: >-
  The first release with Kimi K3, which stands in for the day-0 images when flags are checked.
  It parses and resolves arguments on a CPU. It has not been shown to serve a model.
lock: ../locks/cpu-sglang-0.5.17.txt
