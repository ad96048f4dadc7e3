"""What vLLM's CUDA wheel, which has no CPU kernels, needs to serve on a CPU."""
