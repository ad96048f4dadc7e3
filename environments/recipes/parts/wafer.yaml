# What Wafer's three deployments on SGLang share. The post gives no flags.
extends: wafer-workloads.yaml
draft: kimi-k3-dspark
sources: {draft: upstream}

server:
  flags:
    trust-remote-code: true
    mem-fraction-static: 0.85
    reasoning-parser: kimi_k3
    tool-call-parser: kimi_k3
    # Prompts share no more than a chat template. With the cache on, a request needs 5 KDA state
    # slots, not 1.
    disable-radix-cache: true
    # SGLang's default of 300 would kill a step that the stall timeout still waits for.
    watchdog-timeout: 3600
  sources:
    trust-remote-code: upstream
    mem-fraction-static: upstream
    reasoning-parser: upstream
    tool-call-parser: upstream
    disable-radix-cache: assumed
    watchdog-timeout: assumed

arms:
  tuned:
    flags:
      speculative-algorithm: DSPARK
      speculative-dspark-block-size: 7
    sources:
      speculative-algorithm: wafer
      speculative-dspark-block-size: upstream
  baseline: {}

# On MI355X, others measured 12% to 68% more with a block of 3 than of 7, and 7% less with a prefill
# chunk of 8,192. Larger chunks and graphs changed nothing.
tune:
  arm: tuned
  flags:
    speculative-dspark-block-size: [2, 3, 5]
    chunked-prefill-size: [32768]
