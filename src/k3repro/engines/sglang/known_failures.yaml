# Failures that a server's log shows, and what to change.
#
# line          Searched for in each line, after its time and rank are removed. Where several
#               entries match one line, the first of them counts. What a driver or a signal handler
#               writes can land on the end of a progress bar, so it has no ^.
# after         Must have been seen earlier, no more than `within_lines` ago, and with no
#               `unless_after` since.
# role          The earliest `cause` wins. A `symptom` gives way to any cause, however late. An
#               `echo` is also what a rank says when another has failed, so after any error it
#               explains nothing.
# any_weights   It does not depend on the weights' values, so a shakedown that meets it stops a run.
# memory        It is want of memory, which a heavier load would meet too.
# advice        True of every recipe.
# changes       Candidates, the best first. engines/remedies.py works each out for the failing
#               arm, and offers it only if it changes that arm's launch and the recipe still fits.

- name: the sampling crash in speculative decoding
  line: "^NameError: name 'top_[kp]_renorm_probs?' is not defined"
  any_weights: true
  advice: &renorm This ROCm build lacks a kernel that DSpark needs for top-k or top-p sampling.
  changes: &renorm-changes
    - {fix: top-k-renorm, to: supply the kernel}
    - &rocm-current
      environment: {amd: rocm-current}
      # Later ROCm builds are reported to run out of memory with 33 GB free. See docs/method/memory.md.
      speculating: &room-to-spare
        amd: {enable-linear-replayssm-spec: true, mem-fraction-static: 0.77}
      to: use a later build

- name: the sampling crash in speculative decoding
  line: "^TypeError: 'NoneType' object is not callable"
  after: 'in build_dflash_verify_target_probs$'
  # Eight ranks write their tracebacks at once, so a frame can be this far from its exception.
  within_lines: 40
  any_weights: true
  advice: *renorm
  changes: *renorm-changes

- name: AITER's limit on attention heads
  line: '^AssertionError: Aiter MLA supports num_head of'
  any_weights: true
  advice: >-
    This build's AITER backend cannot take the model's heads per GPU (Kimi K3 has 12 at TP8). The
    mla-head-pad fix mends that for prefill only.
  changes:
    - swap:
        - attention-backend
        - prefill-attention-backend
        - decode-attention-backend
        - speculative-draft-attention-backend
      old: aiter
      new: triton
      to: use Triton's attention
    - *rocm-current

- name: no room for the caches
  line: >-
    ^\w+: (Not enough memory\. Please try to increase|Loaded weights leave no GPU memory|Not
    enough GPU memory for hybrid|Hybrid \(mamba/linear-attention\) state cache is too small)
  any_weights: true
  advice: >-
    The weights leave too little of SGLang's share of each GPU. `k3repro plan` shows what fits.
  changes:
    - &larger-share
      move: mem-fraction-static
      by: [0.03, 0.02, 0.01, 0.005, 0.045, 0.06, 0.075, 0.09]
      # Kimi K3 with DSpark is reported to live at 0.92 on MI355X, and to die at 0.93.
      within: [0.1, 0.92]
      to: give SGLang more of each GPU
    - &fewer-streams {derive: fewer-streams, to: leave out the top concurrency}

- name: a full KV cache
  memory: true
  line: '^RuntimeError: (Prefill out|Decode out|Out) of memory\. Try to lower your batch size'
  any_weights: true
  advice: The server admitted more requests than its cache could hold.
  changes: [*larger-share, *fewer-streams]

- name: GPUs that something else is using
  line: '^RuntimeError: The memory capacity is unbalanced'
  any_weights: true
  advice: End the other processes, which nvidia-smi or amd-smi lists, and run again.

- name: out of GPU memory
  memory: true
  line: >-
    (^([\w.]*(Error|Exception)|what\(\)):|terminated with exception:).*(\b(CUDA|HIP)(
    error:|\]:)? out of memory|(cuda|hip)ErrorOutOfMemory|CUBLAS_STATUS_ALLOC_FAILED)|[Aa]borting
    with error ?: HSA_STATUS_ERROR_OUT_OF_RESOURCES|\[HIP error\]\(out of memory
  any_weights: true
  advice: >-
    Activations and graphs need more than SGLang's share of each GPU leaves them. If it was loading
    weights, they do not fit: see `k3repro plan`.
  changes:
    - &smaller-share
      move: mem-fraction-static
      by: [-0.03, -0.02, -0.01, -0.005, -0.045, -0.06, -0.075, -0.09]
      within: [0.1, 1]
      if_unset: 0.7
      to: leave more of each GPU free
    - move: chunked-prefill-size
      times: [0.5]
      within: [512, 16384]
      # SGLang takes 8,192 on H100 and H200, and 16,384 on larger GPUs.
      if_unset: 4096
      to: prefill in smaller pieces
    - *fewer-streams

- name: an unknown flag
  line: ': error: (unrecognized arguments|ambiguous option): '
  any_weights: true
  advice: This SGLang does not have that flag. Correct it, or choose an environment that has it.
  changes:
    - {derive: without-named-flags, to: leave it out}

- name: a CPU that the job may not use
  line: '^ValueError: CPU number \d+ is not eligible'
  any_weights: true
  advice: SGLang pins each rank to cores that it counts over the whole node. Ask for all of them.
  changes:
    - {put: env, name: SGLANG_SET_CPU_AFFINITY, value: "0", to: pin nothing}

- name: a process killed, most likely for want of host memory
  memory: true
  line: >-
    (crashed with exit code|died during initialization \(exit code:) -9\b|Detected \d+
    oom[-_]kill event|Out of memory: Killed process
  # Not `any_weights`: a shakedown shares the host's memory with the download, and reads no shard.
  advice: >-
    `dmesg -T` shows whether the kernel's OOM killer did it. If so, give the job or the container
    more RAM.
  changes:
    # SGLang loads with several threads unless it is told not to.
    - put: flags
      name: model-loader-extra-config
      value: '{"enable_multithread_load": false}'
      to: load with one thread, if it was loading weights

- name: an aborted graph capture
  role: symptom
  line: >-
    ^Exception: Capture (cuda|prefill CUDA) graph failed|^RuntimeError: Capture prefill CUDA graph
    failed|(CUDA|HIP) error: operation (not permitted when stream is capturing|failed due to a
    previous error during capture)
  advice: &capture Graphs need free memory, and some ROCm builds cannot capture DSpark at all.
  changes: &capture-changes
    - *smaller-share
    - *rocm-current
    - move: cuda-graph-max-bs-decode
      times: [0.5]
      within: [1, 4096]
      if_unset: 64
      to: capture only smaller batches, which slows the larger ones

- name: an aborted graph capture
  role: symptom
  line: 'Fatal Python error: (Aborted|Segmentation fault)|Memory access fault by GPU'
  after: '^Capturing (batches|num tokens)|^Capture .*graph begin'
  unless_after: '^Capture .*graph end'
  advice: *capture
  changes: *capture-changes

- name: a fault in a GPU kernel
  line: >-
    \b(CUDA|HIP|[Cc]uda)\b.*(an illegal (memory access|instruction) was
    encountered|unspecified launch failure|misaligned address|device-side assert
    triggered)|Memory access fault by GPU|HW Exception by GPU|[Aa]borting with error ?:
    HSA_STATUS_ERROR_(EXCEPTION|MEMORY_APERTURE_VIOLATION|MEMORY_FAULT|ILLEGAL_INSTRUCTION)
  advice: >-
    It is most likely a bug of this build. Kernels run asynchronously, so the stack that follows may
    name the wrong one. `dmesg -T` shows whether the driver blames the hardware.
  changes:
    - environment: {amd: rocm-current, nvidia: cuda-current}
      speculating: *room-to-spare
      to: use a later build

- name: ranks that loaded at different speeds
  role: echo
  line: '^ValueError: TP rank \d+ could finish the model loading, but'
  advice: >-
    SGLang waits 480 s for the slowest rank, and no flag changes that. Run again now that the page
    cache is warm, or keep the weights on a faster disk.

- name: ranks that timed out waiting for each other
  role: echo
  line: >-
    Watchdog caught collective operation timeout|^[\w.]*Dist(Store|Network)Error: .*[Tt]ime(d
    out|out)
  advice: >-
    One rank stalled or cannot be reached: read every rank's log. Between nodes, server.interface
    names the network that joins them. NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,NET in server.env
    log NCCL's or RCCL's view.
  changes:
    - {move: dist-timeout, times: [2], within: [1, 86400], if_unset: 3600, to: wait longer}

- name: a rank that lost its peer
  role: echo
  line: '^[\w.]*Error: .*(Connection (closed|reset) by peer|remote process exited)'
  advice: Another rank ended first. Read every rank's log, and `dmesg -T` on each node.

- name: a step that outlasted SGLang's watchdog
  role: echo
  line: '[Ww]atchdog timeout \(self\.watchdog_timeout=[\d.]+(, self\.soft=False)?\)'
  advice: >-
    Compiling kernels for the first time can take this long. If it happens again, a rank is stuck:
    read every rank's log.
  changes:
    - {move: watchdog-timeout, times: [2], within: [1, 86400], if_unset: 3600, to: wait longer}
