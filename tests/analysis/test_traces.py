import gzip
import json

import pytest

from k3repro.analysis.explain.traces import class_of, read_traces, traces_in
from k3repro.core.errors import BadInput
from tests.support import ROOT


def event(name, dur, ts=0, cat="kernel", tid=7):
    return {"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": ts, "dur": dur}


def write(path, *events, **more):
    data = json.dumps({"schemaVersion": 1, "traceEvents": events, **more}).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def test_a_real_mi300x_trace_is_classed():
    if not (sample := ROOT.parent / "shared/samples/profile-sglang-mi300x.json.gz").exists():
        pytest.skip("the sample is not here")

    found = read_traces([sample])

    assert found.kernel_us == pytest.approx(9765.4, abs=0.05) and not found.on_cpu
    assert found.by_class["other"] < 0.15 * found.kernel_us


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", "communication"),
        ("ck::kernel_moe_gemm", "experts"),
        ("aiter::mla_a16w16_qh16", "MLA"),
        ("fused_recurrent_kda_fwd_kernel", "KDA"),
        ("Cijk_Alik_Bljk_BBS_BH", "GEMM"),
        ("_fwd_grouped_kernel_stage1", "attention"),
        ("chunk_gla_fwd_kernel_o", "KDA"),
        ("layer_norm_gated_fwd_kernel", "elementwise"),
        ("something_new", "other"),
    ],
)
def test_a_kernel_is_classed_by_its_name(name, kind):
    assert class_of(name) == kind


def test_each_file_is_a_rank_and_operators_yield_to_kernels(tmp_path):
    for rank in (10, 2):
        operator = event("aten::mm", 1000, cat="cpu_op", tid="main")
        write(tmp_path / f"[a]-TP-{rank}.trace.json.gz", event("nccl", rank), operator)

    found = read_traces(traces_in(tmp_path))

    assert [(t.rank, t.kernel_class, t.kernel_us) for t in found.times] == [
        (0, "communication", 2),
        (1, "communication", 10),
    ]
    assert found.table("").columns[-2:] == ["rank 0", "rank 1"]


def test_nested_operators_count_once(tmp_path):
    nested = [("aten::linear", 10, 0), ("aten::mm", 8, 1), ("aten::add", 3, 10)]
    path = write(tmp_path / "cpu.json", *(event(*one, cat="cpu_op") for one in nested))

    assert read_traces([path]).by_class == {"GEMM": 10, "elementwise": 3}


@pytest.mark.parametrize("data", [None, b"", b"{}", b'{"traceEvents": [{"cat', b"\x1f\x8bnot"])
def test_what_is_no_trace_is_refused_by_name(tmp_path, data):
    if data is not None:
        (tmp_path / "trace.json").write_bytes(data)

    with pytest.raises(BadInput, match=r"trace\.json"):
        read_traces([tmp_path / "trace.json"])


def test_two_stages_are_not_taken_for_ranks(tmp_path):
    for name, rank in (("DECODE-3", 3), ("DECODE-5", 5), ("EXTEND-3", 3)):
        write(tmp_path / f"{name}.json", event("gemm", 1), distributedInfo={"rank": rank})

    assert [time.rank for time in read_traces(sorted(tmp_path.glob("DEC*"))).times] == [3, 5]
    with pytest.raises(BadInput, match="both of rank 3"):
        read_traces(traces_in(tmp_path))


def test_graphs_on_rocm_are_noticed(tmp_path):
    launch = event("hipGraphLaunch", 50, cat="cuda_runtime")

    found = read_traces([write(tmp_path / "t.json", event("gemm", 1), launch)])

    assert found.hip_graphs and found.kernel_us == 1
    assert not read_traces([write(tmp_path / "t.json", event("gemm", 1))]).hip_graphs
