accelerator: B200
vendor: nvidia
architecture: sm100
# The driver reports 183,359 MiB for NVIDIA B200.
memory_gib: 179.06
device_names: [B200]
pci_ids: ["2901"]
