accelerator: MI350X
vendor: amd
architecture: gfx950
# The driver reports 309,220,868,096 bytes.
memory_gib: 287.98
device_names: [MI350X]
# The second is a virtual function, which is what a virtual machine is given.
pci_ids: ["75a0", "75b0"]
