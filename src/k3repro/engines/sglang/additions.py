"""All that k3repro adds to a recipe's flags and variables, and why.

Nothing belongs here that changes which code serves a request on a GPU. docs/method/launch.md says
where each one's effect was read.
"""

from k3repro.engines.launching import COMMON_REASONS

_RANKS = "joins the nodes' ranks, as upstream's command does"
_NO_DUMPS = "a crashed server would linger for a minute to write dumps"

REASONS = {
    "--model-path": "the verified files on disk, in place of the hub's name",
    "--speculative-draft-model-path": "the draft's verified files",
    "--served-model-name": "a random name tells this server from any other on its port",
    "--host": "loopback, unless server.host says otherwise",
    "--port": "a free one, unless server.port says otherwise",
    "--nccl-port": "one that no other socket can draw before SGLang binds it",
    "--nnodes": _RANKS,
    "--node-rank": _RANKS,
    "--dist-init-addr": _RANKS,
    "SGLANG_HOST_IP": "where the other ranks reach this one, which SGLang would otherwise guess",
    "SGLANG_WARMUP_TIMEOUT": "SGLang's first request compiles kernels, and gets only ten minutes",
    "SGLANG_PYSPY_DUMP_BEFORE_CRASH": _NO_DUMPS,
    "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": _NO_DUMPS,
    "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": "on a CPU only, so that torch opens no port",
    **COMMON_REASONS,
    "PYTHONPATH": "SGLang finds k3repro's plugin there",
    "K3REPRO_FIXES": "tells the plugin which fixes to apply",
    "K3REPRO_REPORT_DIR": "where each of SGLang's processes reports that it has the plugin",
}
