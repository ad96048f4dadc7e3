description: >-
  Wafer's workloads on any server of Kimi K3 that speaks OpenAI's API, such as ATOM, a gateway or a
  hosted API. Name it with --endpoint.
extends: parts/wafer-workloads.yaml
environment: openai
hardware: api

workloads:
  # Tokens may be paid for, so the search for a peak stays within these levels.
  sweep: &levels
    concurrency: [1, 8, 24, 64]
    climb_to: 64
    sources: {concurrency: assumed, climb_to: assumed}
  sweep-text: *levels

checks:
  accuracy: {enough: true}
