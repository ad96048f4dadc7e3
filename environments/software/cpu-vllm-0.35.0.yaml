description: vLLM's own CUDA wheel on a CPU, with plain torch in place of its compiled kernels.
engine: vllm
runtime: venv
vendor: cpu
python: ">=3.11,<3.14"
lock: ../locks/cpu-vllm-0.35.0.txt
cuda_torch_lock: ../locks/torch-2.13.0-cuda.txt

flags:
  worker-cls: k3repro_engine.vllm_cpu.worker.CPUWorker
  dtype: float32
  enforce-eager: true
  compilation-config: {custom_ops: [none]}

env:
  VLLM_TARGET_DEVICE: cpu
  CUDA_VISIBLE_DEVICES: ""
  TRITON_INTERPRET: 1
  TORCHDYNAMO_DISABLE: 1
  # With it on, vLLM gives the worker a process of its own, which only costs time and memory here.
  VLLM_ENABLE_V1_MULTIPROCESSING: 0
  VLLM_CPU_OMP_THREADS_BIND: nobind
  # Most of a step is Triton's interpreter, which has one thread. More only wait for it.
  OMP_NUM_THREADS: 1
