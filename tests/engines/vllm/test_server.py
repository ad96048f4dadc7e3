"""Reading what vLLM 0.35.0 sends and logs."""

import copy
import json

import pytest

from k3repro.analysis.notes import run_notes
from k3repro.core.cell_records import ServerMetrics
from k3repro.core.metrics import cell_metrics
from k3repro.core.records import LaunchRecord
from k3repro.core.workloads import Sampling
from k3repro.engines.fallbacks import Recogniser
from k3repro.engines.remedies import remedies_for
from k3repro.engines.vllm.kind import KIND
from k3repro.engines.vllm.server_info import resolved
from k3repro.engines.vllm.stream import DIALECT, encode_request
from k3repro.environments.loading.loader import load_recipe
from k3repro.machines.diagnosis import diagnose
from tests.doubles.records import NOW
from tests.doubles.short_runs import short_run, with_cells

INFO = {
    "version": "0.35.0",
    "vllm_env": {"VLLM_MOE_ROUTING_SIMULATION_STRATEGY": "", "VLLM_SERVER_DEV_MODE": True},
    "vllm_config": {
        "model_config": {"served_model_name": "x", "dtype": "torch.float32", "max_model_len": 2048},
        "cache_config": {"cache_dtype": "auto", "kv_cache_size_tokens": 10752},
        "parallel_config": {"tensor_parallel_size": 1, "data_parallel_size": 1, "nnodes": 1},
        "scheduler_config": {"max_num_seqs": 16, "max_num_batched_tokens": 2048},
        "device_config": {"device": "cpu"},
        "speculative_config": {"method": "ngram", "rejection_sample_method": "standard"},
    },
}
ALL_REDUCE = (
    "Using [{}] all-reduce backends (in dispatch order) for group '{}' out of potential backends: "
    "['AITER_CUSTOM', 'CUSTOM', 'PYNCCL']."
)
CORE = "(EngineCore pid=71) ERROR 01-31 12:00:00 [core.py:1808] "


def changed(group, **settings):
    info = copy.deepcopy(INFO)
    info["vllm_config"][f"{group}_config"].update(settings)
    return info


def test_its_limits_count_every_replica():
    found = resolved(changed("parallel", data_parallel_size=2))
    assert (found.request_cap, found.token_capacity, found.context_tokens) == (32, 21504, 2048)
    assert (found.setup.engine, found.setup.dtype, found.speculates) == (
        "vLLM 0.35.0",
        "float32",
        True,
    )
    assert found.variables == ["VLLM_SERVER_DEV_MODE"]


@pytest.mark.parametrize(
    ("arm", "info", "clash"),
    [
        ("baseline", INFO, "speculative method None where the server has ngram"),
        ("ngram", changed("parallel", tensor_parallel_size=2), "tensor-parallel-size 1 where"),
        ("ngram", changed("device", device="cuda"), "hardware cpu where the server has cuda"),
        ("ngram", changed("speculative", rejection_sample_method="synthetic"), "fake"),
    ],
)
def test_another_deployment_is_no_arm(arm, info, clash):
    recipe = load_recipe("cpu-vllm")
    assert KIND.clashes(recipe, "ngram", INFO) == KIND.differences(recipe, "ngram", INFO) == []
    (found,) = KIND.clashes(recipe, arm, info)
    assert clash in found


def test_a_flag_that_switches_off_is_compared_too():
    recipe = load_recipe("cpu-vllm", ["server.flags.no-enable-prefix-caching=true"])
    assert KIND.differences(recipe, "ngram", changed("cache", enable_prefix_caching=True)) == [
        "enable-prefix-caching False where the server has True"
    ]


@pytest.mark.parametrize(("module", "differs"), [("tokenspeed_mla", False), ("triton_mla", True)])
def test_a_backend_is_known_by_its_path(module, differs):
    path = f"vllm.v1.attention.backends.mla.{module}.Backend"
    info = {"vllm_config": {"attention_config": {"backend": path}}}
    assert bool(KIND.differences(load_recipe("vllm-b300"), "baseline", info)) is differs


@pytest.mark.parametrize(("running", "noted"), [(40, True), (78, False)])
def test_a_load_that_the_server_only_queued_is_noted(running, noted):
    figures = ServerMetrics(running_max=running, queued_mean=2)
    notes = " ".join(run_notes(with_cells(short_run(), server=figures)))
    assert ("never ran all of the streams at once" in notes) is noted


def answered(chunks, speculation):
    request, tally, count = (
        encode_request([1, 2], 7, Sampling(), ""),
        DIALECT.new_keeping_tally(),
        0,
    )
    for time_s, ids in enumerate(chunks, start=1):
        count += len(ids)
        choice = {"text": "a", "token_ids": ids, "finish_reason": "length" if count == 7 else None}
        usage = {"prompt_tokens": 2, "completion_tokens": count}
        tally.add_event(json.dumps({"choices": [choice], "usage": usage}).encode(), time_s)
    last = {"choices": [], "usage": usage, "metrics": {"speculative_decoding": speculation}}
    for event in (json.dumps(last).encode(), b"[DONE]"):
        tally.add_event(event, 9)
    return tally.record(0, request, 0, 9), tally.output_ids()


def test_the_accept_length_counts_only_the_steps_that_had_a_draft():
    chunks = [[5], [6], [7, 8, 9], [10], [11]]
    record, ids = answered(chunks, {"num_spec_steps": 2, "num_accepted_draft_tokens": 2})
    assert (record.error, record.chunk_tokens, ids) == (None, (1, 1, 3, 1, 1), [*range(5, 12)])
    assert cell_metrics([record]).accept_length == 2
    assert cell_metrics([answered(chunks, None)[0]]).accept_length is None


@pytest.mark.parametrize(("tokens", "with_ids"), [(1024, True), (172_000, False)])
def test_a_request_leaves_nothing_to_the_models_defaults(tokens, with_ids):
    body = json.loads(encode_request([1] * tokens, 4, Sampling(temperature=1), "").body)
    assert {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}.items() <= body.items()
    assert body["return_token_ids"] is with_ids


def test_the_servers_own_figures_leave_its_idle_line_out():
    figures = KIND.figures()
    for counts in (
        "Running: 4 reqs, Waiting: 2 reqs, GPU KV cache usage: 12.5%",
        "Running: 2 reqs, Waiting: 0 reqs, Preemptions: 3, GPU KV cache usage: 50.0%",
        "Running: 0 reqs, Waiting: 0 reqs, GPU KV cache usage: 0.0%",
    ):
        figures.add(f"Engine 000: Avg generation throughput: 9.0 tokens/s, {counts}, Prefix")
    found = figures.metrics()
    assert (found.running_mean, found.queued_max) == (3, 2)
    assert (found.cache_use_max, found.preemptions) == (0.5, 3)


@pytest.mark.parametrize(
    ("line", "name", "remedy"),
    [
        ("ValueError: No available memory for the cache blocks. Try", "no room for the cache", "gpu-memory-utilization=0.96"),
        ("ValueError: max_num_seqs (128) exceeds available Mamba cache blocks", "no room for the requests' states", "max-num-seqs=96"),
        ("ValueError: Free memory on device cuda:0 (9/288 GiB) on startup is less than desired", "GPU memory that is already in use", "gpu-memory-utilization=0.9"),
        ("torch.OutOfMemoryError: HIP out of memory.", "running out of GPU memory", "max-num-batched-tokens=2048"),
        ("TimeoutError: Timed out waiting for engine core processes to start.", "a load that took too long", ""),
    ],
)  # fmt: skip
def test_the_cause_is_found_behind_its_prefix_and_before_its_echo(tmp_path, line, name, remedy):
    lines = [
        "ModuleNotFoundError: No module named 'torchcodec'",
        f"{CORE}EngineCore failed to start.",
        f"{CORE}{line}",
        "(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.",
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    found = diagnose(tmp_path / "log", KIND.signs)
    assert (found.first_error, found.failure.name) == (line, name)
    assert remedy in " ".join(map(str, remedies_for(found, load_recipe("vllm-mi355x"), "tuned")))


@pytest.mark.parametrize(
    ("line", "names"),
    [
        (ALL_REDUCE.format("'PYNCCL'", "tp:0"), ["no-custom-all-reduce"]),
        (ALL_REDUCE.format("'AITER_CUSTOM', 'PYNCCL'", "tp:0"), []),
        (ALL_REDUCE.format("'PYNCCL'", "ep:0"), []),
        ("does not support full CUDA graphs; running the draft eagerly.", ["no-draft-graphs"]),
        ("Failed to initialize FlashInfer All Reduce workspace: no. This is", ["no-flashinfer-all-reduce"]),
        ("K3 latent-MoE tail fusion requires TP ranks to share a symmetric-memory fabric. Falling back to the default path.", ["no-tail-fusion"]),
        ("K3 latent-MoE tail fusion with deferred top-k finalization is enabled", []),
        ("CUDAGraphMode.FULL is not supported with X backend; setting cudagraph_mode=PIECEWISE", ["no-full-graphs"]),
        ("Overriding cudagraph_mode from FULL to PIECEWISE.", ["no-full-graphs"]),
        ("CUDAGraphMode.FULL is not supported; setting cudagraph_mode=FULL_DECODE_ONLY", []),
    ],
)  # fmt: skip
def test_a_quiet_fallback_is_recognised(line, names):
    recogniser = Recogniser(
        load_recipe("vllm-b300"),
        LaunchRecord(number=1, arm="tuned", started_at=NOW, command=[], env={}),
    )
    found = [recogniser.record(known, line) for known in recogniser.in_line(line)]
    assert [(one.name, one.kind) for one in found] == [(name, "degraded") for name in names]
