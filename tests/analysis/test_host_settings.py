import pytest

from k3repro.analysis.bundles.shareable import identity_of, scrubber_for, shareable
from k3repro.analysis.compare import compare, heading
from k3repro.analysis.host_settings import host_setting_rows, host_warnings
from k3repro.core.records import GpuRecord, NodeRecord
from tests.doubles.short_runs import short_run


def on_host(balancing="0", caps_w=(1400, 1400), runtime="container", **variables):
    run = short_run()
    gpus = [
        GpuRecord(name="MI355X", settings={"power_cap_w": str(cap), "default_power_cap_w": "1400"})
        for cap in caps_w
    ]
    node = NodeRecord(
        cpu_model="EPYC",
        cpu_cores=128,
        memory_gib=3000,
        gpus=gpus,
        settings={"numa_balancing": balancing},
    )
    changes = {
        "machine": run.machine.model_copy(update={"nodes": (node,)}),
        "engine": run.engine.model_copy(update={"variables": variables, "runtime": runtime}),
    }
    run = run.model_copy(update=changes)
    return run.model_copy(update={"identity": identity_of(run)})


@pytest.mark.parametrize("runtime", ["container", "host"])
def test_compare_shows_what_no_fingerprint_holds(runtime):
    a = on_host(runtime=runtime, NCCL_MIN_NCHANNELS="112")
    found = compare(a, on_host("1", (1400, 1000), runtime))
    assert found.same_fingerprint
    assert found.host_differences == [
        "numa_balancing: 0 -> 1",
        "power_cap_w: 1400 -> 1000 and 1400",
        "variables.NCCL_MIN_NCHANNELS: 112 -> unset",
    ]
    assert "  numa_balancing: 0 -> 1" in heading(found)


def test_a_variable_that_is_in_the_fingerprint_is_shown_once():
    found = compare(on_host(runtime="host"), on_host(runtime="host", SGLANG_USE_AITER="1"))
    assert found.differences == ["variables.SGLANG_USE_AITER: unset -> 1"]
    assert found.host_differences == []


def test_settings_that_a_run_never_recorded_are_no_difference():
    found = compare(short_run(), on_host("1", NCCL_MIN_NCHANNELS="112"))
    assert found.host_differences == []
    assert any("no host settings" in warning for warning in found.warnings)


def test_a_stored_run_still_gives_its_warnings_and_rows():
    assert host_warnings(on_host()) == host_warnings(short_run()) == []
    run = on_host("1", (1400, 1000), HSA_NO_SCRATCH_RECLAIM="1")
    balancing, cap = host_warnings(run)
    assert "numa_balancing=0" in balancing and "GPU 1 " in cap
    assert set(host_setting_rows(run)) >= {
        (0, None, "numa_balancing", "1"),
        (0, 1, "power_cap_w", "1000"),
        (None, None, "HSA_NO_SCRATCH_RECLAIM", "1"),
    }


def test_a_bundle_keeps_the_settings_and_loses_what_is_private():
    run = on_host("1", NCCL_NET_PLUGIN="/home/alice/net.so", NCCL_MIN_NCHANNELS="112")
    shared = shareable(run, scrubber_for(run))
    assert "alice" not in shared.model_dump_json()
    assert shared.machine == run.machine
    assert shared.engine.variables["NCCL_MIN_NCHANNELS"] == "112"
    assert shared.identity == run.identity
