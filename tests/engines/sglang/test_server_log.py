"""Lines are in the words and the form of SGLang's and AITER's source."""

import pytest

from k3repro.core.cell_records import ServerMetrics
from k3repro.core.records import LaunchRecord
from k3repro.engines.fallbacks import Recogniser
from k3repro.engines.sglang.logs import BatchLines, known_fallbacks
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.serve.server_log import ServerLog
from tests.doubles import records
from tests.support import wait_until

RANK = "[2026-07-29 09:10:11 TP0] "
ALL_REDUCE = "Setup Custom allreduce failed with IPC metadata exchange requires a pure-TCP KV store (torch.distributed.TCPStore), got FileStore."
ACROSS_NODES = "CustomAllreduce is disabled because this process group spans across nodes."
SOCKETS = "node1:77:77 [0] NCCL INFO Using network Socket"
NO_FUSION = "K3 all-reduce fusion auto-probe: CustomAllReduceV2 with multicast is unavailable; using the regular all-reduce path."


def decode(running, queued=0, use=0.10, graph=True):
    return f"Decode batch, #running-req: {running}, #full token: 9000, full token usage: {use:.2f}, mamba num: {running}, mamba usage: 0.99, accept len: 3.10, accept rate: 0.30, cuda graph: {graph}, gen throughput (token/s): 812.40, #queue-req: {queued}"


def prefill(new, running, queued):
    return f"Prefill batch, #new-seq: {new}, #new-token: 16384, #cached-token: 0, full token usage: 0.02, mamba usage: 0.20, #running-req: {running}, #queue-req: {queued}, #pending-token: 0, cuda graph: False, input throughput (token/s): 9.00"


def loaded(gb):
    return f"Load weight end. elapsed=140.20 s, type=KimiK3ForConditionalGeneration, avail mem=88.00 GB, mem usage={gb} GB."


SIGNS = [
    ("no-custom-all-reduce", ALL_REDUCE),
    ("no-custom-all-reduce", ACROSS_NODES),
    ("no-custom-all-reduce", "[aiter] Custom allreduce is disabled: No module named 'aiter.jit.module_custom_all_reduce'"),
    ("no-custom-all-reduce", "Custom allreduce is disabled because it's not supported on more than two PCIe-only GPUs."),
    ("no-aiter-all-reduce", "[AR] Aiter custom all-reduce not available; falling back to sglang CustomAllreduce. Details: x"),
    ("no-quick-all-reduce", "Failed to initialize QuickAllReduce: hipErrorInvalidValue"),
    ("no-all-reduce-fusion", NO_FUSION),
    ("no-all-reduce-fusion", "FlashInfer workspace preflight probe failed (x). Skipping allreduce fusion."),
    ("no-decode-graphs", decode(64, graph=False)),
    ("no-draft-graphs", "Disable DSpark draft cuda graph because only 0.80 GB GPU memory is available after target backend initialization."),
    ("no-folded-sampling", "DSpark folded sampling disabled: its static buffers need 4.00 GB but only 2.00 GB GPU memory is free"),
    ("no-room-for-prefill-graphs", "Disabling auto-selected prefill CUDA graph: only 1.20 GiB is free after model/KV/eager-buffer allocation"),
    ("unpacked-weights", loaded(249.29)),
    ("kda-prefill-on-triton", "PTX KDA prefill failed (T=8192); restored state and fell back to Triton for this batch"),
    ("mla-reduce-in-torch", "Warning: Triton reduce failed (x), falling back to PyTorch"),
    ("transformers-model", "KimiK3 has no SGLang implementation, falling back to Transformers implementation."),
]  # fmt: skip
ROUTINE = [
    ("untuned-shapes", "[aiter] shape is M:8, N:7168, K:1536 dtype='torch.bfloat16', not found tuned config in /tmp/bf16_tuned_gemm.csv, will use default config!"),
    ("untuned-shapes", "[aiter] [fused_moe] using 2stage default for (256, 8, 3584)"),
    ("no-numa-binding", "User lacks permission to set NUMA affinity, skipping NUMA node configuration for GPU."),
    ("no-prefill-graphs", "Disable prefill CUDA graph because some layers do not apply Standard GQA"),
    ("other-draft-backend", "DSpark draft worker only supports attention_backend in ('triton',) for now, but got 'aiter'. Falling back to 'triton'."),
]  # fmt: skip
VERIFY = "Kimi-K3 DSPARK: decode attention backend 'cutlass_mla' cannot serve target verify at q_len=8, so verify runs on the prefill backend"


@pytest.fixture
def server_log(tmp_path):
    def of(*lines, recipe="wafer-mi355x"):
        write(*lines)
        launch = LaunchRecord(number=1, arm="tuned", started_at=records.NOW, command=[], env={})
        return ServerLog(paths, Recogniser(load_recipe(recipe), launch), BatchLines)

    def write(*lines, rank=0, prefix=RANK, end="\n"):
        with paths[rank].open("a") as file:
            file.write("".join(f"{prefix}{line}{end}" for line in lines))

    paths, of.write = [tmp_path / "0.log", tmp_path / "1.log"], write
    return of


def kinds(log):
    return [(one.name, one.kind) for one in log.fallbacks()]


@pytest.mark.parametrize(("name", "line"), SIGNS)
def test_a_fallback_is_announced_once(name, line, server_log, progress):
    (found,) = server_log(line, line).fallbacks()
    assert (found.name, found.kind, found.lines) == (name, "degraded", 2)
    assert found.first_line == RANK + line
    (said,) = progress
    assert "tuned is DEGRADED" in said and line in said


@pytest.mark.parametrize(("name", "line"), ROUTINE)
def test_a_routine_one_is_only_kept(name, line, server_log, progress):
    assert (kinds(server_log(line)), progress) == ([(name, "routine")], [])


def test_every_known_fallback_has_a_case():
    covered = {name for name, _ in SIGNS + ROUTINE} | {
        "verify-on-prefill-backend",
        "tcp-between-nodes",
    }
    assert {known.name for known in known_fallbacks()} == covered


@pytest.mark.parametrize(
    ("recipe", "line", "kind"),
    [
        ("wafer-b200", ACROSS_NODES, "asked"),
        ("wafer-b200", NO_FUSION, "asked"),
        ("wafer-b300", NO_FUSION, "asked"),
        ("wafer-mi355x", VERIFY, "asked"),
        ("wafer-b300", VERIFY, "degraded"),
        ("wafer-b200", SOCKETS, "degraded"),
    ],
)
def test_what_the_recipe_brings_about_is_no_degradation(recipe, line, kind, server_log):
    assert [found for _, found in kinds(server_log(line, recipe=recipe))] == [kind]


def test_a_healthy_log_shows_nothing(server_log):
    healthy = [
        "[AR] All-reduce call path: NCCL (custom AR disabled)",
        "[AR] Using AiterCustomAllreduce (AMD default)",
        "CustomAllReduceV2 is disabled: HIP runtime 7.2 is older than 7.3",
        "server_args=ServerArgs(disable_custom_all_reduce=False, disable_cuda_graph=False)",
        "[aiter] [fused_moe] using 2stage (kernelName1='flydsl_moe1', kernelName2='x') for (256, 8)",
        SOCKETS,  # One node sends nothing over its network.
        loaded(194.38),
        prefill(16, 0, 48),
        decode(64),
        decode(4096, graph=False),  # Beyond the size to which the recipe captures graphs.
    ]
    assert server_log(*healthy).fallbacks() == []


def test_it_is_announced_while_the_server_loads(server_log, progress):
    log = server_log()
    with log.followed():
        server_log.write("Loading 5%\r" * 500, rank=1, end="")
        server_log.write(ALL_REDUCE[:20], rank=1, end="")
        assert log.fallbacks() == []
        server_log.write(f"{ALL_REDUCE[20:]} --api-key hunter2", rank=1, prefix="")
        wait_until(lambda: progress)
    assert ALL_REDUCE in log.fallbacks()[0].first_line
    assert "hunter2" not in log.fallbacks()[0].first_line + progress[0]


def test_the_servers_own_figures_are_those_since_the_last_time(server_log):
    log = server_log(decode(80, 99, 0.99))
    log.take_metrics()
    assert log.take_metrics() == ServerMetrics()
    server_log.write(prefill(16, 10, 38), decode(24, 24, 0.5), decode(20, 0, 0.25))
    retraction = (
        "KV cache pool is full. Retract requests. #retracted_reqs: 2, #new_tokens_gained: 9"
    )
    for rank in ("DP0 TP0", "DP0 TP1", "DP1 TP2", "DP1 TP3", "DP0 TP0", "DP0 TP1"):
        server_log.write(retraction, prefix=f"[2026-07-29 09:10:11 {rank}] ")
    assert log.take_metrics() == ServerMetrics(
        running_mean=22,
        running_max=26,
        queued_mean=12,
        queued_max=38,
        cache_use_max=0.5,
        preemptions=6,
    )
