extends: parts/wafer-nvidia.yaml
description: >-
  Wafer's Kimi K3 deployment on one node of 8 B300, at TP8 with the MLA cache sharded by decode
  context parallelism.
hardware: b300
nodes: 1
sources: {hardware: wafer, nodes: wafer}

server:
  flags:
    tp-size: 8
    dcp-size: 8
    disable-custom-all-reduce: true
  sources:
    tp-size: wafer
    dcp-size: wafer
    disable-custom-all-reduce: upstream
