# Failures that a server's log shows, and what to change.
#
# `line` is searched for in each line, after its time and rank are removed. `after`, if given, must
# be in one of the lines just before it, with no `unless_after` in between.
# The earliest line wins, since later errors come from ranks losing their peer.
# An entry marked `symptom` gives way to any other that matches.

- name: the sampling crash in speculative decoding
  line: "^NameError: name 'top_[kp]_renorm_probs?' is not defined"
  remedy: &renorm >-
    This ROCm build lacks a kernel that DSpark needs for top-k or top-p sampling. Give the arm the fix
    (--set 'arms.ARM.fixes.top-k-renorm={}'), or use a build that has it
    (--set environment=rocm-current).

- name: the sampling crash in speculative decoding
  line: "^TypeError: 'NoneType' object is not callable"
  after: 'in build_dflash_verify_target_probs$'
  remedy: *renorm

- name: AITER's limit on attention heads
  line: '^AssertionError: Aiter MLA supports num_head of'
  remedy: >-
    This build's AITER backend cannot take the model's heads per GPU (Kimi K3 has 12 at TP8). Give
    the arm the mla-head-pad fix, use a build that pads them (--set environment=rocm-current),
    or use Triton
    (--set server.flags.attention-backend=triton, and
    --set arms.ARM.flags.prefill-attention-backend=triton for an arm that selects AITER).

- name: no room for the caches
  line: >-
    ^\w+: (Not enough memory\. Please try to increase|Loaded weights leave no GPU memory|Not
    enough GPU memory for hybrid|Hybrid \(mamba/linear-attention\) state cache is too small)
  remedy: >-
    The weights leave too little of SGLang's share of each GPU. Raise the share
    (--set server.flags.mem-fraction-static=0.9), or size the state pool for fewer requests
    (--set server.flags.max-running-requests=N, --set server.flags.max-mamba-cache-size=N).
    `k3repro plan` shows what fits.

- name: a full KV cache
  line: '^RuntimeError: (Prefill out|Decode out|Out) of memory\. Try to lower your batch size'
  remedy: >-
    Admit fewer requests (--set server.flags.max-running-requests=N), or enlarge the cache
    (--set server.flags.mem-fraction-static=0.9).

- name: GPUs that something else is using
  line: '^RuntimeError: The memory capacity is unbalanced'
  remedy: End the other processes, which nvidia-smi or amd-smi lists, and run again.

- name: out of GPU memory
  line: >-
    ^([\w.]*(Error|Exception)|what\(\)):.*(\b(CUDA|HIP)( error:|\]:)? out of
    memory|(cuda|hip)ErrorOutOfMemory|CUBLAS_STATUS_ALLOC_FAILED)|Aborting with error ?:
    HSA_STATUS_ERROR_OUT_OF_RESOURCES
  remedy: >-
    Leave more of each GPU for activations and graphs (--set server.flags.mem-fraction-static=0.8,
    or lower), or prefill in smaller pieces (--set server.flags.chunked-prefill-size=4096).
    If it was loading weights, they do not fit: see `k3repro plan`.

- name: an unknown flag
  line: ': error: (unrecognized arguments|ambiguous option): '
  remedy: >-
    This SGLang does not have that flag. Correct it, leave it out (--set server.flags.NAME=false,
    or arms.ARM.flags.NAME if an arm sets it), or choose an environment that has it.

- name: a process killed, most likely for want of host memory
  line: >-
    (crashed with exit code|died during initialization \(exit code:) -9\b|Detected \d+
    oom[-_]kill event|Out of memory: Killed process
  remedy: >-
    `dmesg -T` shows whether the kernel's OOM killer did it. If so, give the job or the container
    more RAM, or load with one thread (--set server.flags.model-loader-extra-config=false, if the
    recipe sets it).

- name: an aborted graph capture
  symptom: true
  line: >-
    ^Exception: Capture (cuda|prefill CUDA) graph failed|^RuntimeError: Capture prefill CUDA graph
    failed|(CUDA|HIP) error: operation (not permitted when stream is capturing|failed due to a
    previous error during capture)
  remedy: &capture >-
    Capture smaller batches (--set server.flags.cuda-graph-max-bs-decode=64), or leave more memory
    for them (--set server.flags.mem-fraction-static=0.8). Some ROCm builds cannot capture DSpark
    at all: --set environment=rocm-current.

- name: an aborted graph capture
  symptom: true
  line: '^(Fatal Python error: (Aborted|Segmentation fault)|Memory access fault by GPU)'
  after: '^Capturing batches|^Capture .*graph begin'
  unless_after: '^Capture .*graph end'
  remedy: *capture

- name: ranks that timed out waiting for each other
  symptom: true
  line: >-
    Watchdog caught collective operation timeout|^[\w.]*Dist(Store|Network)Error: .*[Tt]ime(d
    out|out)|^ValueError: TP rank \d+ could finish the model loading, but
  remedy: >-
    One rank stalled or cannot be reached: read every rank's log. Between nodes, name the network
    that joins them (--set server.interface=NAME). For a slow load, wait longer
    (--set server.flags.dist-timeout=3600). --set server.env.NCCL_DEBUG=INFO logs NCCL's or RCCL's
    view.

- name: a step that outlasted SGLang's watchdog
  symptom: true
  line: '[Ww]atchdog timeout \(self\.watchdog_timeout=[\d.]+(, self\.soft=False)?\)'
  remedy: >-
    Compiling kernels for the first time can take this long: allow more
    (--set server.flags.watchdog-timeout=3600). If it happens again, a rank is stuck: read every
    rank's log.
