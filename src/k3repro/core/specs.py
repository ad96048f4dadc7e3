"""What a user asks for. Specs are frozen, and validated once, by `environments.loading`."""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, StringConstraints

from k3repro.core.check_specs import Checks
from k3repro.core.engine_flags import DEFAULT_ENGINE, FlagRules, Flags, Topology, flag_rules
from k3repro.core.schedule import BASELINE_ARM, planned_cells
from k3repro.core.spec_base import Name, Seconds, Sourced, Spec, Tokens, duration_s
from k3repro.core.workloads import CellKey, Corpus, Workload

COMMIT_PATTERN = r"[0-9a-f]{40}"
DIGEST_PATTERN = r"sha256:[0-9a-f]{64}"

Vendor = Literal["cpu", "amd", "nvidia"]
FixName = Literal["top-k-renorm", "mla-head-pad"]


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch(COMMIT_PATTERN, revision))


def _number_as_text(value: object) -> object:
    """So that a budget of 5 is told that it lacks a unit, and not that it is no text."""
    return str(value) if isinstance(value, int | float) else value


def _regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"this is no regular expression: {error}") from None
    return text


class Settings(Sourced):
    """Server flags and environment variables."""

    flags: Flags = {}
    env: dict[str, str] = {}

    @property
    def world_size(self) -> int:
        """With the default engine. `Recipe.topology` knows which one a recipe has."""
        return flag_rules().topology(self.flags).gpus


class Model(Sourced):
    name: Name
    repo: Annotated[str, StringConstraints(pattern=r"^[\w.-]+/[\w.-]+$")] | None = None
    revision: str = Field("main", min_length=1)
    path: str | None = None
    """A local folder, used in place of `repo`."""
    generator: Literal["k3-mini", "rehearsal", "rehearsal-draft"] | None = None
    """Makes seeded random weights for `config` on this machine, in place of `repo`."""
    seed: int = Field(0, ge=0, lt=2**63)
    context_tokens: Tokens | None = None
    size_bytes: int | None = Field(None, ge=1)
    config: dict[str, JsonValue] = {}
    """Values that its config.json must have, so that no other model runs under its name."""


class Environment(Settings):
    engine: ClassVar[str] = DEFAULT_ENGINE
    """Its folder in `engines/`."""

    name: Name
    description: str = Field("", max_length=2000)
    runtime: Literal["venv", "container", "host"]
    vendor: Vendor
    architectures: list[str] = []
    """The GPU architectures that it is built for. None listed means any."""
    min_driver: int | None = Field(None, ge=1)
    """The lowest major version of NVIDIA's driver that its CUDA runs on."""

    python: str = Field(">=3.11", pattern=r"^((==|>=|<=|<|>|!=)\d+(\.\d+)*(,\s*|$))+$")
    """venv: the Python versions that the locked packages have wheels for."""
    lock: str | None = None
    """venv: a file of `name==version` lines, which is everything that is installed."""
    cuda_torch_lock: str | None = None
    """venv: what PyPI's CUDA build of torch adds to the lock, when no CPU build can be had."""

    interpreter: str = Field("python3", min_length=1)
    """container and host: the Python that has the engine."""
    image: str | None = Field(None, pattern=r"^[a-z0-9][\w.:/-]*$")
    """container: a repository and tag. It runs by `digest`, which `k3repro lock` finds."""
    digest: str | None = Field(None, pattern=f"^{DIGEST_PATTERN}$")
    latest_tags: Annotated[str, Field(max_length=200), AfterValidator(_regular_expression)] = ""
    """container: the latest track takes the newest tag that this matches in full."""
    container_tool: Literal["auto", "docker", "podman"] = "auto"
    container_options: list[str] = []
    jit_paths: list[Annotated[str, StringConstraints(pattern=r"^/[\w./-]+$")]] = []
    """container: folders of compiled kernels, which are kept from one launch to the next."""


class Hardware(Spec):
    name: Name
    accelerator: str = Field(min_length=1)
    vendor: Vendor
    memory_gib: float | None = Field(None, gt=0)
    """Of one GPU."""
    architecture: str | None = None
    """Such as gfx950 or sm100."""
    device_names: list[str] = []
    """A GPU is this model if one of these is a whole word of the name that its driver gives."""
    pci_ids: list[str] = []
    """Or if its PCI device id, as four hex digits, is one of these."""


class ServerSpec(Settings):
    """What every arm's server shares."""

    host: str = Field("127.0.0.1", pattern=r"^\d{1,3}(\.\d{1,3}){3}$")
    port: int | None = Field(None, ge=1024, le=65_535)
    """A free port is chosen when there is none."""
    endpoint: str | None = Field(None, pattern=r"^https?://[^/\s?#]+(/[^\s?#]*)?$")
    """A server that the user started. Nothing is launched."""
    interface: str | None = Field(None, pattern=r"^[\w.:-]+$")
    """The network interface between nodes. The default is the one that routes to the others."""
    startup_timeout_s: Seconds = 3600
    stall_timeout_s: Seconds = 300
    """How long a server with requests in flight may send nothing."""
    relaunches: int = Field(5, ge=0, le=100)
    """How often an arm's server is launched again after a crash."""


class Arm(Settings):
    """One server launch."""

    fixes: dict[FixName, Settings] = {}
    """Each with the flags and variables that only work with it."""
    expect_failure: str | None = Field(None, min_length=1)
    """Text of the error that the server is meant to die of. Such an arm has no cells."""

    def can_run_without(self, fix: FixName) -> bool:
        """A fix with flags of its own switches a path on, so the arm can leave that path off."""
        return bool(self.fixes[fix].flags)


class Speeds(Spec):
    """What an arm is expected to do. It sizes a plan and a budget, and is never a result."""

    stream_tok_s: float = Field(gt=0, le=1e9)
    """Output at concurrency 1."""
    peak_tok_s: float = Field(gt=0, le=1e9)
    peak_concurrency: int = Field(ge=1, le=4096)
    at_input_tokens: Tokens = 1024
    """The prompt's length at those speeds. What a longer one adds is timed at `prefill_tok_s`."""
    prefill_tok_s: float = Field(gt=0, le=1e9)


class Expected(Spec):
    load_s: Seconds = 1800
    warm_load_s: Seconds = 240
    """Of a later launch, from the page cache. A whole start of K3 has been reported at 194 s."""
    plain: Speeds | None = None
    speculative: Speeds | None = None
    """For the arms that speculate. Without it they are planned as plain."""


class Recipe(Sourced):
    name: Name
    description: str = Field("", max_length=2000)
    team: str | None = Field(None, max_length=200)
    model: Model
    draft: Model | None = None
    """For the arms that speculate."""
    environment: Environment
    hardware: Hardware
    nodes: int = Field(1, ge=1, le=64)
    seed: int = Field(0, ge=0, lt=2**63)
    server: ServerSpec = ServerSpec()
    arms: dict[Name, Arm] = Field(min_length=1, max_length=32)
    workloads: dict[Name, Workload] = Field(min_length=1, max_length=64)
    corpus: Corpus | None = None
    """For the workloads with `prompts: text`. The loader gives them the shipped one."""
    checks: Checks = Checks()
    expected: Expected = Expected()
    budget: Annotated[str | None, BeforeValidator(_number_as_text)] = None
    """The most time that the run may take, such as 5h."""

    @property
    def budget_s(self) -> float | None:
        return duration_s(self.budget) if self.budget else None

    @property
    def uses_text(self) -> bool:
        return any(workload.prompts == "text" for workload in self.workloads.values())

    @property
    def arm_order(self) -> list[str]:
        """As written, but with the baseline last, so that the headline is safe early."""
        return sorted(self.arms, key=lambda arm: arm == BASELINE_ARM)

    def settings(self, arm: str) -> Settings:
        """An arm's flags and variables: over its fixes', the server's and the environment's."""
        layers = (self.environment, self.server, *self.arms[arm].fixes.values(), self.arms[arm])
        flags = {name: value for layer in layers for name, value in layer.flags.items()}
        return Settings(
            flags={name: value for name, value in flags.items() if value is not False},
            env={name: value for layer in layers for name, value in layer.env.items()},
        )

    @property
    def flag_rules(self) -> FlagRules:
        return flag_rules(self.environment.engine)

    def topology(self, arm: str) -> Topology:
        return self.flag_rules.topology(self.settings(arm).flags)

    def request_cap(self, arm: str) -> int | None:
        return self.topology(arm).request_cap

    def speculates(self, arm: str) -> bool:
        return self.topology(arm).speculation is not None

    @property
    def trusts_remote_code(self) -> bool:
        return any(self.topology(arm).trusts_remote_code for arm in self.arms)

    @property
    def needs_engine(self) -> bool:
        """A run on an endpoint needs one only if it computes its own reference."""
        logits = self.checks.logits
        return not self.server.endpoint or (logits is not None and logits.is_computed)

    @property
    def scoring_arm(self) -> str | None:
        """The arm that scores the others' output: the last, if it decodes in the plain way."""
        last = self.arm_order[-1]
        return None if self.speculates(last) or self.arms[last].expect_failure else last

    def draft_for(self, arm: str) -> Model | None:
        return self.draft if self.speculates(arm) else None

    @property
    def models(self) -> list[Model]:
        """The target, and the draft if an arm uses it."""
        drafted = self.draft and any(map(self.draft_for, self.arms))
        return [self.model, self.draft] if drafted and self.draft else [self.model]

    def cells(self, arm: str) -> Iterator[CellKey]:
        """Those of an arm's cells that depend on no measurement, in order."""
        if not self.arms[arm].expect_failure:
            yield from planned_cells(arm, self.workloads, {})
