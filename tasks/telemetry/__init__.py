"""Telemetry: the power, memory, clocks and temperature of every GPU, sampled on every node."""

from k3repro.tasks.telemetry.sampler import Sampler, sampling

__all__ = ["Sampler", "sampling"]
