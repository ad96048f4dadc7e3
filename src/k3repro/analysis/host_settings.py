"""The settings of a run's hosts that decide speed: listed, compared, and held to vendors' advice.

None of them is part of a run's series. See docs/method/launch.md.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import JsonValue

from k3repro.core.identity import differences
from k3repro.core.records import NodeRecord, RunRecord


class HostSetting(NamedTuple):
    node: int | None
    """Its rank. None for a variable of the engine, which is read on the first node only."""
    gpu: int | None
    name: str
    value: str


def host_setting_rows(run: RunRecord) -> Iterator[HostSetting]:
    for rank, node in enumerate(run.machine.nodes):
        yield from (HostSetting(rank, None, *setting) for setting in node.settings.items())
        for index, gpu in enumerate(node.gpus):
            yield from (HostSetting(rank, index, *setting) for setting in gpu.settings.items())
    if run.engine:
        yield from (HostSetting(None, None, *variable) for variable in run.engine.variables.items())


def records_host(run: RunRecord) -> bool:
    """A run on an endpoint, an import and a run of an earlier format do not."""
    return any(node.settings for node in run.machine.nodes)


def host_differences(old: RunRecord, new: RunRecord) -> list[str]:
    """Each changed setting, as `name: old -> new`. What was not recorded has not changed."""
    if not (records_host(old) and records_host(new)):
        return []
    before, after = _settings(old), _settings(new)
    if old.engine and new.engine:
        before["variables"] = {**old.engine.variables}
        after["variables"] = {**new.engine.variables}
    return list(differences(before, after))


def _settings(run: RunRecord) -> dict[str, JsonValue]:
    """Where nodes or GPUs disagree, all their values. Their order is no difference."""
    values = defaultdict(set)
    for row in host_setting_rows(run):
        if row.node is not None:
            values[row.name].add(row.value)
    for node in run.machine.nodes:
        for driver in filter(None, (gpu.driver for gpu in node.gpus)):
            values["driver"].add(driver)
    return {name: " and ".join(sorted(found)) for name, found in values.items()}


def host_warnings(run: RunRecord) -> list[str]:
    """A sentence for each setting that may have slowed the run."""
    nodes, vendor = run.machine.nodes, run.recipe.hardware.vendor
    return [
        f"On {f'node {rank}' if len(nodes) > 1 else 'this host'}, {detail}."
        for rank, node in enumerate(nodes)
        for _, detail in node_warnings(vendor, node)
    ]


def node_warnings(vendor: str, node: NodeRecord) -> Iterator[tuple[str, str]]:
    """Each one's topic, and its cause with the remedy."""
    if vendor == "amd":
        yield from _against_amds_advice(node)
    capped = {
        index: (int(cap), int(default))
        for index, gpu in enumerate(node.gpus)
        if (cap := gpu.settings.get("power_cap_w", "")).isdecimal()
        and (default := gpu.settings.get("default_power_cap_w", "")).isdecimal()
        and int(cap) < int(default)
    }
    if capped:
        cap_w, default_w = min(capped.values())
        yield (
            "power cap",
            f"the power of GPU {', '.join(map(str, capped))} is capped as low as {cap_w} W, and "
            f"its default is {default_w} W; raise the cap, or expect lower clocks under load",
        )


def _against_amds_advice(node: NodeRecord) -> Iterator[tuple[str, str]]:
    """From AMD's system acceptance guide: "OS tuning" and "Kernel parameters"."""
    if node.settings.get("numa_balancing", "0") != "0":
        yield (
            "NUMA balancing",
            "NUMA balancing is on, which AMD advises against and AITER says may cause errors; "
            "turn it off with `sudo sysctl kernel.numa_balancing=0`",
        )
    if "C2" in node.settings.get("cpu_idle_states", "").split(","):
        yield (
            "CPU idle states",
            "the CPUs may sleep in state C2, which AMD advises against for its latency; "
            "turn it off with `sudo cpupower idle-set -d 2`",
        )
    if any(gpu.settings.get("iommu", "").startswith("DMA") for gpu in node.gpus):
        yield (
            "IOMMU",
            "the IOMMU translates the GPUs' addresses, where AMD requires pass-through; "
            "boot with `iommu=pt`",
        )
