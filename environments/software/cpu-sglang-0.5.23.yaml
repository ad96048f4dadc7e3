runtime: venv
vendor: cpu
python: ">=3.11,<3.14"
lock: ../locks/cpu-sglang-0.5.23.txt
cuda_torch_lock: ../locks/torch-2.13.0-cuda.txt

flags:
  device: cpu
  dtype: float32
  attention-backend: torch_native
  sampling-backend: pytorch
  grammar-backend: none
  disable-overlap-schedule: true

env:
  SGLANG_USE_CPU_ENGINE: 1
  TORCHDYNAMO_DISABLE: 1
