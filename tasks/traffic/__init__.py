"""The prompts of every kind of workload."""

from k3repro.tasks.traffic.cells import cell_prompts, longest_prompt
from k3repro.tasks.traffic.material import Material
from k3repro.tasks.traffic.prompt import Prompt, traffic_sha256

__all__ = ["Material", "Prompt", "cell_prompts", "longest_prompt", "traffic_sha256"]
