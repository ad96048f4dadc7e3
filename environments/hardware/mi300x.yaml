accelerator: MI300X
vendor: amd
architecture: gfx942
# The driver reports 206,141,652,992 bytes.
memory_gib: 191.98
device_names: [MI300X]
# The second is a virtual function, which is what a virtual machine is given.
pci_ids: ["74a1", "74b5"]
