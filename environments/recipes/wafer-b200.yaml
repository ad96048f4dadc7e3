extends: parts/wafer-nvidia.yaml
description: Wafer's Kimi K3 deployment on two nodes of 8 B200, at TP16. One node cannot hold it.
hardware: b200
nodes: 2
sources: {hardware: wafer, nodes: wafer}

server:
  flags:
    tp-size: 16
    disable-flashinfer-autotune: true
    watchdog-timeout: 3600
    model-loader-extra-config: {enable_multithread_load: true}
  sources:
    tp-size: wafer
    disable-flashinfer-autotune: upstream
    watchdog-timeout: upstream
    model-loader-extra-config: upstream
