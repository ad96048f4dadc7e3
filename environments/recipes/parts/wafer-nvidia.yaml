# What the B300 and B200 deployments share.
extends: wafer.yaml
environment: cuda-day0
sources: {environment: assumed}

server:
  flags:
    # All three follow the sweep's top level. Left alone, DSpark caps running requests at 48.
    max-running-requests: 128
    max-mamba-cache-size: 128
    cuda-graph-max-bs-decode: 128
  sources:
    max-running-requests: assumed
    max-mamba-cache-size: assumed
    cuda-graph-max-bs-decode: assumed

arms:
  tuned:
    flags:
      # The post gives DSpark's gain for MI355X. Its NVIDIA figures are taken to have it too.
      speculative-algorithm: DSPARK
      # Verifying replays 16 tokens from a ring, in place of keeping a KDA state for each of the 8
      # in a block. At TP8 a request then takes about 73 MiB, not 482, which a B300 has no room for.
      enable-linear-replayssm-spec: true
    sources: {speculative-algorithm: assumed, enable-linear-replayssm-spec: upstream}

workloads:
  sweep: &levels
    concurrency: [1, 2, 4, 8, 16, 24, 32, 48, 64, 80, 96, 128]
    sources: {concurrency: assumed}
  sweep-text: *levels
