# Failures that vLLM's log shows, and what to change. ../sglang/known_failures.yaml explains the
# fields. The lines are those of vLLM 0.35.0 and of torch.

- name: no room for the cache
  line: 'No available memory for the cache blocks|which is larger than the available KV cache'
  any_weights: true
  advice: After the weights, too little memory is left for the KV cache of the longest request.
  changes:
    - {move: gpu-memory-utilization, by: [0.03, 0.01], within: [0.5, 0.97], if_unset: 0.95, to: give the cache more}

- name: no room for the requests' states
  line: 'max_num_seqs \(\d+\) exceeds available Mamba cache'
  any_weights: true
  advice: Each running request needs a block for its linear attention's state, and there are too few.
  changes:
    - {move: gpu-memory-utilization, by: [0.03, 0.01], within: [0.5, 0.97], if_unset: 0.95, to: make more blocks}
    - {derive: fewer-streams, to: leave out the top concurrency}

- name: GPU memory that is already in use
  line: '^ValueError: Free memory on device .* on startup is less than'
  advice: Another process holds memory on this GPU. Stop it, or ask vLLM for less.
  changes:
    - {move: gpu-memory-utilization, by: [-0.05], within: [0.5, 0.97], if_unset: 0.85, to: ask for less}

- name: running out of GPU memory
  line: 'OutOfMemoryError|(CUDA|HIP) (error: )?out of memory'
  any_weights: true
  memory: true
  advice: What the cache leaves free did not hold a step's activations.
  changes:
    - {move: gpu-memory-utilization, by: [-0.03], within: [0.5, 0.97], if_unset: 0.85, to: leave more free}
    - {move: max-num-batched-tokens, times: [0.5], within: [1024, 1048576], if_unset: 4096, to: prefill less at once}
    - {derive: fewer-streams, to: leave out the top concurrency}

- name: a load that took too long
  line: Timed out waiting for engine core processes
  advice: vLLM waits for its workers as long as server.startup_timeout_s says. Raise that.

- name: the death of a worker
  line: 'Engine core initialization failed|EngineDeadError|Worker proc .* died unexpectedly'
  role: echo
  advice: A worker of vLLM's ended. If its log gives no cause, look in `dmesg -T` for the host's memory or a GPU's fault.
