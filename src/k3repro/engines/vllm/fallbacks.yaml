# Lines with which vLLM 0.35.0 says that it goes on in a slower way. ../sglang/fallbacks.yaml
# explains the fields.

- name: no-custom-all-reduce
  says: the custom all-reduce is off, so every layer waits for NCCL or RCCL
  # The first list has the backends that are active: vLLM's CUSTOM, or AITER_CUSTOM.
  line: Using \[(?![^\]]*CUSTOM)[^\]]*\] all-reduce backends \(in dispatch order\) for group 'tp
  slows: [prefill, decode]
  asked_by: [disable-custom-all-reduce, nodes]

- name: no-full-graphs
  says: decoding is not captured as whole graphs, which its attention backend does not support
  line: >-
    ; setting cudagraph_mode=(PIECEWISE|NONE)|Overriding cudagraph_mode (\S+ |from \S+ )?to
    (PIECEWISE|NONE)|No CUDA graph capture sizes are left
  slows: [decode]
  asked_by: [enforce-eager]

- name: no-draft-graphs
  says: the draft runs without graphs, which its attention backend does not support
  line: running the draft eagerly
  slows: [decode]
  asked_by: [enforce-eager]

- name: no-flashinfer-all-reduce
  says: FlashInfer's all-reduce could not start
  line: Failed to initialize FlashInfer All Reduce workspace
  slows: [prefill, decode]
  asked_by: [nodes]

- name: no-tail-fusion
  says: the end of Kimi K3's expert layers is not fused
  line: K3 latent-MoE tail fusion .*Falling back to the default path
  slows: [decode]

# What these two cost, and whether every launch on ROCm logs them, has not been seen.
- name: replicated-tail
  says: every rank computes the whole up-projection of Kimi K3's expert layers
  line: K3 latent-MoE tail is not shardable

- name: no-fused-kda-decode
  says: AITER's fused KDA decoding is skipped
  line: fused AITER decode skipped
