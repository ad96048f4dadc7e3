# Conversations that share a system prompt, and grow by a tool's result on each turn.
#
# They need the prefix cache, with which a request takes 5 KDA state slots and not 1. That is no
# longer the server that Wafer's sweep needs, so this takes the place of the other workloads.
server:
  flags: {disable-radix-cache: false, max-running-requests: 16}

workloads:
  sweep: null
  sweep-text: null
  sampled: null
  prefill: null
  prefill-32k: null
  agent:
    prompts: text
    input_tokens: 5120
    shared_prefix_tokens: 4096
    turns: 8
    turn_tokens: 768
    output_tokens: 200
    concurrency: [1, 8, 16]
    requests_per_stream: 1
    repeats: 3
