import os
import sys
import time
from dataclasses import astuple

import msgspec
import psutil
import pynvml
import pytest

from k3repro.core.records import GpuRecord, MachineRecord, NodeRecord
from k3repro.core.telemetry import Sample, power_metrics
from k3repro.core.workloads import CellKey
from k3repro.machines.gpus import amd
from k3repro.machines.gpus import nvidia as gpus_nvidia
from k3repro.machines.nodes import Node
from k3repro.machines.site import Host, Site
from k3repro.machines.telemetry import feed, nvidia, on_node, sampler
from k3repro.machines.telemetry.frames import Frame
from k3repro.machines.telemetry.sampler import sampling
from k3repro.warehouse.telemetry_file import read_samples, write_samples
from tests.doubles import fake_gpus
from tests.support import alive, wait_until


@pytest.fixture(autouse=True)
def nvml(tmp_path, monkeypatch):
    for prefix in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{prefix}_VISIBLE_DEVICES", raising=False)
    fake_gpus.write_amd_machine(tmp_path, 3)
    monkeypatch.setattr(amd, "SYS", tmp_path / "sys")
    monkeypatch.setattr(amd, "DEV", tmp_path / "dev")
    monkeypatch.setattr(gpus_nvidia, "pynvml", fake_gpus.FakeNvml())
    monkeypatch.setattr(nvidia, "pynvml", gpus_nvidia.pynvml)
    return nvidia.pynvml


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(sampler.log, "warning", lambda text, *values: said.append(text % values))
    return said


def read(vendor):
    return [reader() for reader in on_node.gpu_readers(vendor, 0)]


def site(nodes, gpus):
    node = NodeRecord.model_construct(gpus=(GpuRecord.model_construct(),) * gpus)
    machine = MachineRecord.model_construct(nodes=(node,) * nodes)
    return Site(machine, (Host(Node()),) * max(nodes, 1))


def recent(running, duration_s):
    end = time.time()
    return running.between(end - duration_s, end)


@pytest.mark.parametrize(("vendor", "clocks"), [("amd", (2400, 2000)), ("nvidia", (2032, 3996))])
def test_the_visible_gpus_are_read_in_their_order(vendor, clocks, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    assert [(s.gpu, s.power_w, *astuple(s)[-4:]) for s in read(vendor)] == [
        (0, 1002, 2, *clocks, 62),
        (1, 1000, 0, *clocks, 60),
    ]


def test_what_nvml_refuses_is_null(nvml):
    nvml.failures = dict.fromkeys(["instant", "energy"], pynvml.NVML_ERROR_NOT_SUPPORTED)
    nvml.failures["power", 1] = pynvml.NVML_ERROR_GPU_IS_LOST
    assert [(s.power_w, s.energy_j) for s in read("nvidia")[:2]] == [(900, None), (None, None)]


def test_older_partitioned_and_unknown_amd_cards(tmp_path):
    older, partitioned, unknown = amd.cards()
    (older / "hwmon/hwmon0/power1_input").rename(older / "hwmon/hwmon0/power1_average")
    (partitioned / "current_compute_partition").write_text("CPX\n")
    (unknown / "hwmon/hwmon2/power1_input").write_text(f"{2**32 - 1}\n")
    assert [sample.power_w for sample in read("amd")] == [1000, None, None]
    (older / "hwmon").rename(tmp_path / "gone")
    assert astuple(read("amd")[0])[3:] == (None, None, 0, None, None, None)


def test_a_feed_places_stale_frames_in_the_past_and_forgets_them(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "_EMPTY_AFTER_BYTES", 100)
    frames = [Frame(t, t, (Sample(t, 0, 0, power_w=t),)) for t in range(1, 101)]
    path = tmp_path / "frames"
    path.write_bytes(b"srun: \xff\n" + msgspec.json.Encoder().encode_lines(frames))
    os.utime(path, (time.time() - 500,) * 2)
    source = feed.Feed(path)
    source.catch_up()
    last_s = time.monotonic() - 500
    assert [s.power_w for s in source.window(last_s - 3.5, last_s - 1.5)] == [96, 97, 98, 99]
    assert source.window(last_s - 90, last_s)[0].power_w == 96
    assert path.stat().st_size == 0


def test_samples_come_back_from_their_file(tmp_path):
    key = CellKey(arm="a", workload="w", concurrency=None, repeat=1, rate=2.5)
    samples = [*read("nvidia"), Sample(0.5, 1, None, memory_gib=3)]
    write_samples(tmp_path / "samples.parquet", "run", key, samples)
    assert read_samples(tmp_path / "samples.parquet") == samples


def test_an_endpoint_has_no_samples():
    with sampling(site(0, 0), "amd") as running:
        assert recent(running, 5) == []


@pytest.mark.slow
def test_two_nodes_whose_clocks_differ_and_then_one_hangs(tmp_path, monkeypatch, warnings):
    monkeypatch.setattr(
        sampler, "_PROGRAM", (sys.executable, "-P", fake_gpus.__file__, str(tmp_path))
    )
    with sampling(site(2, 2), "nvidia") as running:

        def figures():
            return power_metrics(recent(running, 2), 2, 4)

        seen = []
        wait_until(lambda: seen.append(figures()) or seen[-1].energy_j, 60)
        assert seen[-1].energy_j == pytest.approx(2 * 2 * (1000 + 1001), rel=0.05)
        keepers = [psutil.Process(node.process.keeper.pid) for node in running._nodes]
        samplers = [keeper.children()[0] for keeper in keepers]
        samplers[1].suspend()
        wait_until(lambda: figures() and any("Node 1" in text for text in warnings), 60)
        wait_until(lambda: set(figures().model_dump().values()) == {None}, 60)
        samplers[1].resume()
    assert sum("Node 1" in text for text in warnings) == 1
    assert alive([process.pid for process in samplers]) == []


@pytest.mark.slow
def test_a_sampler_that_cannot_start_costs_one_warning(monkeypatch, warnings):
    monkeypatch.setattr(sampler, "_PROGRAM", ("/no/such/python",))
    with sampling(site(1, 8), "amd") as running:
        wait_until(lambda: recent(running, 5) and warnings, 60)
        assert set(power_metrics(recent(running, 5), 5, 8).model_dump().values()) == {None}
    assert len(warnings) == 1
    assert "could not be started" in warnings[0]


@pytest.mark.slow
def test_a_node_without_gpus_gives_its_memory():
    with sampling(site(1, 0), "cpu") as running:
        wait_until(lambda: recent(running, 0.1)[0].memory_gib, 60)
        assert {(s.gpu, s.power_w) for s in recent(running, 1)} == {(None, None)}
