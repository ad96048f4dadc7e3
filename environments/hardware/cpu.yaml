accelerator: CPU
vendor: cpu
