"""The machines that a run uses: their processes, GPUs and sensors, here or on Slurm's nodes."""
