"""The most that some GPUs could give on a model of Kimi K3's family, with its released weights.

Everything is taken at its best: all tokens of a step choose the same experts, and attention over
the cache and communication take no time. So no honest figure lies above a limit.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import JsonValue
from ruamel.yaml import YAML

from k3repro.core.records import RunRecord
from k3repro.engines.footprint import BF16_BYTES, MXFP4_BYTES, Layout, read_shape, weight_bytes
from k3repro.environments.loading.loader import load_model


@dataclass(frozen=True)
class Gpu:
    tb_s: float
    bf16_tflops: float
    fastest_tflops: float
    clock_mhz: float | None = None


@dataclass(frozen=True)
class ModelWork:
    """The parameters that one token passes through."""

    dense: float
    """In BF16. The embedding is left out, since a token reads only its own row."""
    routed: float
    """In MXFP4."""
    head: float
    """The part of `dense` that a prompt's tokens skip."""

    @property
    def active_parameters(self) -> float:
        return self.dense + self.routed

    @property
    def step_bytes(self) -> float:
        return self.dense * BF16_BYTES + self.routed * MXFP4_BYTES


@dataclass(frozen=True)
class Limit:
    work: ModelWork
    gpu: Gpu
    gpus: int

    def token_s(self, in_prompt: bool = False) -> float:
        """A parameter costs a multiplication and an addition."""
        dense = self.work.dense - in_prompt * self.work.head
        tera = dense / self.gpu.bf16_tflops + self.work.routed / self.gpu.fastest_tflops
        return 2 * tera / 1e12 / self.gpus

    @property
    def step_s(self) -> float:
        """The shortest decode step, which reads those parameters once."""
        return self.work.step_bytes / (self.gpu.tb_s * 1e12 * self.gpus)

    def output_tok_s(self, streams: int, tokens_a_step: float | None) -> float:
        """Without `tokens_a_step`, a draft could be of any length, and only arithmetic binds."""
        by_arithmetic = 1 / self.token_s()
        if tokens_a_step is None:
            return by_arithmetic
        return min(by_arithmetic, streams * tokens_a_step / self.step_s)


def model_work(config: Mapping[str, JsonValue]) -> ModelWork | None:
    shape, chosen = read_shape(config), config.get("num_experts_per_token")
    if shape is None or not isinstance(chosen, int):
        return None
    layers = range(shape.num_hidden_layers)
    expert = 3 * shape.routed_expert_hidden_size * shape.moe_intermediate_size
    routed = expert * max(0, len(layers) - shape.first_k_dense_replace)
    whole = weight_bytes(shape, Layout(expert_alignment=1), layers)
    table = shape.vocab_size * shape.hidden_size
    dense = (whole - shape.num_experts * routed * MXFP4_BYTES) / BF16_BYTES - table
    return ModelWork(dense, chosen * routed, table)


def gpu_of(run: RunRecord) -> Gpu | None:
    return _gpus().get(run.machine.accelerator.upper())


def limit_of(run: RunRecord) -> Limit | None:
    """An imported run knows its model only by name."""
    model = run.recipe.model
    shipped = load_model(model.name) if run.origin == "imported" else None
    work = model_work((shipped or model).config)
    gpu, gpus = gpu_of(run), run.machine.gpu_count or run.recipe.stated_gpus
    return Limit(work, gpu, gpus) if work and gpu and gpus else None


@cache
def _gpus() -> dict[str, Gpu]:
    listed = YAML(typ="safe", pure=True).load(Path(__file__).with_name("gpus.yaml"))
    return {name: Gpu(**figures) for name, figures in listed.items()}
