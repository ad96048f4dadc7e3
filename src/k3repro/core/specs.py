"""What a user asks for. Specs are frozen, and validated once, by `environments.loader`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, StringConstraints

BASELINE_ARM = "baseline"

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
Tokens = Annotated[int, Field(ge=1, le=2**24)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Scalar = bool | int | float | str
Flags = dict[str, Scalar | list[Scalar]]
"""SGLang's options without their dashes. `true` passes a bare flag and `false` leaves it out."""


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Settings(Spec):
    """Server flags and environment variables."""

    flags: Flags = {}
    env: dict[str, str] = {}


class Model(Spec):
    name: Name
    repo: Annotated[str, StringConstraints(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    revision: str = Field("main", min_length=1)
    path: str | None = None
    """A local folder, used in place of `repo`."""
    context_tokens: Tokens | None = None
    config: dict[str, JsonValue] = {}
    """Values that its config.json must have, so that no other model runs under its name."""


class Environment(Settings):
    name: Name
    runtime: Literal["venv"]
    vendor: Literal["cpu", "amd", "nvidia"]
    python: str = Field(">=3.11", pattern=r"^((==|>=|<=|<|>|!=)\d+(\.\d+)*(,\s*|$))+$")
    """The Python versions that the locked packages have wheels for."""
    lock: str
    """A file of `name==version` lines: everything that is installed."""
    cuda_torch_lock: str | None = None
    """What PyPI's CUDA build of torch adds to the lock, when no CPU build can be had."""


class Hardware(Spec):
    name: Name
    accelerator: str = Field(min_length=1)
    vendor: Literal["cpu", "amd", "nvidia"]


class Server(Settings):
    """What every arm's server shares."""

    host: str = Field("127.0.0.1", pattern=r"^\d{1,3}(\.\d{1,3}){3}$")
    port: int | None = Field(None, ge=1024, le=65_535)
    """A free port is chosen when there is none."""
    startup_timeout_s: Seconds = 3600
    stall_timeout_s: Seconds = 300
    """How long a server with requests in flight may send nothing."""


class Arm(Settings):
    """One server launch."""


class Sampling(Spec):
    temperature: float = Field(0, ge=0, le=100)
    top_p: float = Field(1, gt=0, le=1)
    top_k: int | None = Field(None, ge=1)
    ignore_eos: bool = True


class Workload(Spec):
    input_tokens: Tokens
    output_tokens: Tokens
    concurrency: list[Annotated[int, Field(ge=1, le=4096)]] = Field(min_length=1, max_length=64)
    requests_per_stream: int = Field(2, ge=1, le=10_000)
    repeats: int = Field(1, ge=1, le=100)
    warmup_tokens: int = Field(8, ge=0, le=2**24)
    """Output length of the untimed wave before a concurrency's first cell. 0 sends none."""
    sampling: Sampling = Sampling()

    @property
    def held_tokens(self) -> int:
        """What one request is sure to occupy in the KV cache by its end."""
        return self.input_tokens + (self.output_tokens if self.sampling.ignore_eos else 1)

    def requests_at(self, concurrency: int) -> int:
        return concurrency * self.requests_per_stream


class LogitCheck(Spec):
    reference: str = "transformers"
    """`transformers`, or the path of a reference file."""
    decode_tokens: int = Field(16, ge=4, le=4096)
    top_k: int = Field(20, ge=1, le=100)
    max_logprob_error: float = Field(1e-3, gt=0, le=10)

    @property
    def reference_file(self) -> str | None:
        return None if self.reference == "transformers" else self.reference


class Checks(Spec):
    logits: LogitCheck | None = None


class CellKey(Spec):
    """Names one timed measurement within a run."""

    arm: str
    workload: str
    concurrency: int
    repeat: int

    def __str__(self) -> str:
        return f"{self.arm}/{self.workload} c={self.concurrency} repeat {self.repeat}"


class Recipe(Spec):
    name: Name
    description: str = Field("", max_length=2000)
    team: str | None = Field(None, max_length=200)
    model: Model
    environment: Environment
    hardware: Hardware
    seed: int = Field(0, ge=0, lt=2**63)
    server: Server = Server()
    arms: dict[Name, Arm] = Field(min_length=1, max_length=32)
    workloads: dict[Name, Workload] = Field(min_length=1, max_length=64)
    checks: Checks = Checks()

    @property
    def arm_order(self) -> list[str]:
        """As written, but with the baseline last, so that the headline is safe early."""
        return sorted(self.arms, key=lambda arm: arm == BASELINE_ARM)

    def settings(self, arm: str) -> Settings:
        """An arm's flags and variables, over the server's, over the environment's."""
        layers = (self.environment, self.server, self.arms[arm])
        flags = {name: value for layer in layers for name, value in layer.flags.items()}
        return Settings(
            flags={name: value for name, value in flags.items() if value is not False},
            env={name: value for layer in layers for name, value in layer.env.items()},
        )

    def cells(self, arm: str) -> Iterator[CellKey]:
        """An arm's cells in order. Repeats interleave, so that drift hits every level alike."""
        for name, workload in self.workloads.items():
            for repeat in range(1, workload.repeats + 1):
                for concurrency in workload.concurrency:
                    yield CellKey(arm=arm, workload=name, concurrency=concurrency, repeat=repeat)
