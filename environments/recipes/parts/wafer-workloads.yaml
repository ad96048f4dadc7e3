# Wafer's model and workloads, and the checks, whichever engine serves them. The post leaves much
# open, so `sources` says who chose each setting: the post (wafer), the engine's source or its
# recipes for K3 (upstream), or k3repro (assumed).
model: kimi-k3
corpus: spec-bench
same_prompts: true
sources: {model: wafer, corpus: assumed}

server:
  # A load from cold disks can take half an hour, and a first launch also compiles kernels.
  startup_timeout_s: 5400
  # A long prefill sends nothing for a minute, and a new shape can stop to compile for several.
  stall_timeout_s: 900
  sources: {startup_timeout_s: assumed, stall_timeout_s: assumed}

workloads:
  # The post does not say what its prompts were, and they decide what speculation gains. So both
  # families are swept. Their levels are set beside the pools that must hold them.
  sweep: &sweep
    prompts: random
    input_tokens: 1024
    output_tokens: 400
    requests_per_stream: 4
    # A draft's luck differs from prompt to prompt, so one stream needs more than four.
    min_requests: 8
    headline: [1, 24, 64, peak]
    scout_share: 0.5
    # Each system's recipe adds the claims that its repeats should settle.
    repeats: &until-known {least: 3, most: 5, precision: 0.02, most_to_settle: 8}
    warmup_tokens: 32
    sampling: {temperature: 0}
    sources:
      prompts: assumed
      input_tokens: wafer
      output_tokens: wafer
      requests_per_stream: assumed
      min_requests: assumed
      headline: wafer
      scout_share: assumed
      repeats: assumed
      warmup_tokens: assumed
      sampling: assumed
  sweep-text:
    <<: *sweep
    prompts: text
  sampled:
    prompts: text
    input_tokens: 1024
    output_tokens: 400
    concurrency: [64]
    requests_per_stream: 4
    warmup_tokens: 32
    sampling: {temperature: 1, top_p: 0.95}
    sources:
      prompts: assumed
      input_tokens: wafer
      output_tokens: wafer
      concurrency: assumed
      requests_per_stream: assumed
      warmup_tokens: assumed
      sampling: upstream
  prefill: &prefill
    prompts: random
    input_tokens: 172000
    output_tokens: 1
    concurrency: [1]
    requests_per_stream: 1
    headline: [1]
    repeats: *until-known
    # The one full-length request that goes first has compiled the kernels for long prompts.
    warmup_tokens: 0
    sampling: {temperature: 0}
    sources: &prefill-sources
      prompts: assumed
      input_tokens: wafer
      output_tokens: assumed
      concurrency: assumed
      requests_per_stream: assumed
      headline: assumed
      repeats: assumed
      warmup_tokens: assumed
      sampling: assumed
  # For the steady rate, of which Wafer states no length.
  prefill-32k:
    <<: *prefill
    input_tokens: 32768
    sources: {<<: *prefill-sources, input_tokens: assumed}

checks:
  logits:
    # Name a published reference here, to show more than that the arms agree with each other.
    reference: baseline
    probes: 12
    decode_tokens: 256
    # SGLang's prefill chunk on these GPUs is 16,384 tokens, so this takes three.
    long_tokens: 40000
  # The floor of SGLang's own nightly test. Others report 0.95 to 0.975.
  accuracy: {floor: 0.92}
  retrieval: {}
