"""The power, memory, clocks and temperature of every GPU, sampled on every node."""
