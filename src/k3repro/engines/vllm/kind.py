"""vLLM, as the steps see it."""

from k3repro.engines.base import EngineKind
from k3repro.engines.vllm import command, logs, server_info
from k3repro.engines.vllm.client import VllmClient
from k3repro.engines.vllm.flags import RULES

KIND = EngineKind(
    title=RULES.title,
    package="vllm",
    client=VllmClient,
    command=command.server_command,
    flags=command.server_flags,
    arguments=command.server_arguments,
    env=command.server_env,
    additions=command.REASONS,
    loaded_files=command.loaded_files,
    flags_job="vllm_arguments",
    # The draft is loaded in the same way. Its dummy loader refuses any extra configuration.
    dummy_weights={"load-format": "dummy", "model-loader-extra-config": False},
    sized_by_streams=("max-num-seqs",),
    clashes=server_info.clashes,
    differences=server_info.differences,
    signs=logs.SIGNS,
    load_began=logs.LOAD_BEGAN,
    fallbacks=logs.known_fallbacks,
    figures=logs.StatsLines,
)
