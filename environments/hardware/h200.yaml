accelerator: H200
vendor: nvidia
architecture: sm90
# The driver reports 143,771 MiB for NVIDIA H200.
memory_gib: 140.4
device_names: [H200]
pci_ids: ["2335"]
