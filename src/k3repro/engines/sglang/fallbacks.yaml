# Lines with which SGLang and AITER say that they go on in a slower way.
#
# line      is searched for in each line of each rank's log.
# slows     is the work that it can slow. With none it is routine, and only a note.
# asked_by  lists what in a recipe brings it about on purpose: a flag, FLAG=VALUE, or `nodes`.
# only_if   names a test in fallbacks.py, of the recipe or of the number that `line` captures.
#
# The lines are those of SGLang 0.5.17, 0.5.23 and 1.0.1, of AITER at 68e42f5f, and of NCCL.

- name: no-custom-all-reduce
  says: the custom all-reduce is off, so every layer waits for NCCL or RCCL
  # "custom AR disabled" proves nothing: on ROCm every group that never wants it logs that.
  line: >-
    Setup Custom allreduce failed|Custom ?[Aa]llreduce is
    disabled(: | because (it's|your|this) | due to an unsupported)
  slows: [prefill, decode]
  asked_by: [disable-custom-all-reduce, nodes, device=cpu]

- name: no-aiter-all-reduce
  says: SGLang's own all-reduce stands in for AITER's
  line: Aiter custom all-reduce not available
  slows: [prefill, decode]

- name: no-quick-all-reduce
  says: the quick all-reduce for large messages is off
  line: Failed to initialize QuickAllReduce|Custom quick allreduce is disabled because of missing
  slows: [prefill]

- name: no-all-reduce-fusion
  says: the all-reduce is not fused with the kernels around it
  line: >-
    K3 all-reduce fusion auto-probe: .* is unavailable|SGLANG_K3_AR_FUSION requested but|Skipping
    allreduce fusion|FlashInfer [Aa]ll[Rr]educe fusion disabled|Disabling flashinfer allreduce fusion
  slows: [prefill, decode]
  asked_by: [disable-custom-all-reduce, nodes]

# RDMA devices do not rule it out: NCCL may lack the plugin for them.
- name: tcp-between-nodes
  says: the nodes talk over TCP, and not by RDMA
  line: NCCL INFO Using network Socket
  only_if: several-nodes
  slows: [prefill, decode]

- name: no-decode-graphs
  says: it decoded without CUDA or HIP graphs
  line: 'Decode batch.*?#running-req: (\d+),.*cuda graph: False'
  only_if: within-graph-size
  slows: [decode]
  asked_by:
    - disable-cuda-graph
    - disable-decode-cuda-graph
    - cuda-graph-backend-decode=disabled
    - attention-backend=torch_native
    - attention-backend=flex_attention
    - device=cpu

- name: no-draft-graphs
  says: too little memory was left for the draft's graphs
  line: Disable DSpark draft cuda graph because only
  slows: [decode]

- name: no-folded-sampling
  says: too little memory was left for the draft to sample inside its graph
  line: DSpark folded sampling disabled
  slows: [sampling]

- name: no-room-for-prefill-graphs
  says: too little memory was left for prefill graphs
  line: 'Disabling auto-selected prefill CUDA graph: only'
  slows: [prefill]

- name: verify-on-prefill-backend
  says: speculation verifies on the prefill backend, which waits for the host at every step
  line: cannot serve target verify at q_len
  slows: [decode]
  asked_by: [attention-backend, decode-attention-backend]

# SGLang logs nothing when it pads or unpacks MXFP4 experts. Only their size shows it.
- name: unpacked-weights
  says: the weights take far more memory than planned, so the experts were padded or unpacked
  line: 'Load weight end\..*mem usage=([\d.]+) GB'
  only_if: heavier-than-planned
  slows: [prefill, decode]

- name: kda-prefill-on-triton
  says: the KDA prefill kernel gave way to Triton's
  line: (NVIDIA|PTX) KDA prefill .*([Ff]alling|fell) back to Triton
  slows: [prefill]

- name: mla-reduce-in-torch
  says: AITER's MLA reduction gave way to plain torch
  line: Triton reduce failed .*falling back to PyTorch
  slows: [prefill, decode]

- name: transformers-model
  says: SGLang has no code for this model, and runs it through transformers
  line: has no SGLang implementation, falling back to Transformers
  slows: [prefill, decode]

- name: untuned-shapes
  says: some shapes have no tuned kernel, and use a default one
  line: >-
    not found tuned config in|\[fused_moe\] (no tuned FlyDSL config|using \w+( xbf16)? default
    for)|Using default MoE kernel config|from tuned config is not recognized|opus is not available

- name: no-prefill-graphs
  says: this model or backend has no prefill graphs
  line: Disable (\w+ )?prefill CUDA graph because

- name: other-draft-backend
  says: the draft uses another attention backend than the one named
  line: draft worker only supports attention_backend in

- name: no-numa-binding
  says: the ranks are not bound to their GPUs' NUMA nodes, as under upstream's own container command
  line: User lacks permission to set NUMA affinity
