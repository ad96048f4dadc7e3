accelerator: MI325X
vendor: amd
architecture: gfx942
# Nominal. The driver reports a little less.
memory_gib: 256.0
device_names: [MI325X]
# The second is a virtual function, which is what a virtual machine is given.
pci_ids: ["74a5", "74b9"]
