"""SGLang, as the steps see it."""

from k3repro.engines.base import CpuPinning, EngineKind, FixSupport
from k3repro.engines.sglang import command, logs, pinning, plugin, server_info
from k3repro.engines.sglang.additions import REASONS
from k3repro.engines.sglang.client import SglangClient
from k3repro.engines.sglang.flags import RULES
from k3repro.engines.sglang.memory.planner import SglangPlanner
from k3repro.engines.sglang.sampling import send_sampled_requests

KIND = EngineKind(
    title=RULES.title,
    package="sglang",
    client=SglangClient,
    command=command.server_command,
    flags=command.server_flags,
    arguments=command.server_arguments,
    env=command.server_env,
    additions=REASONS,
    loaded_files=plugin.loaded_files,
    flags_job="arguments",
    dummy_weights={
        "load-format": "dummy",
        # Without a format of its own, the draft takes the target's.
        "speculative-draft-load-format": False,
        # Its DummyModelLoader refuses any.
        "model-loader-extra-config": False,
    },
    sized_by_streams=("max-running-requests", "max-mamba-cache-size", "cuda-graph-max-bs-decode"),
    clashes=server_info.clashes,
    differences=server_info.differences,
    signs=logs.SIGNS,
    load_began=logs.LOAD_BEGAN,
    fallbacks=logs.known_fallbacks,
    figures=logs.BatchLines,
    memory=SglangPlanner,
    fixes=FixSupport(
        env=plugin.verdicts_for_server,
        reports=plugin.Reports,
        reach=send_sampled_requests,
    ),
    pinning=CpuPinning(pinning.PINS_CPUS, pinning.pinned_cpus),
)
