from k3repro.analysis.notes import run_notes
from k3repro.core.records import GpuRecord
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse.query import query
from tests.doubles import records


def test_settings_reach_the_view_and_a_warning_the_summary(home):
    gpu = GpuRecord(name="Toy", settings={"power_cap_w": "900", "default_power_cap_w": "1400"})
    node = records.NODE.model_copy(update={"gpus": (gpu,), "settings": {"numa_balancing": "1"}})
    folder = records.stored(home, machine=records.MACHINE.model_copy(update={"nodes": (node,)}))
    refresh_warehouse(home)
    assert query(home, "SELECT node, gpu, name, value FROM host_settings ORDER BY name").rows == [
        (0, 0, "default_power_cap_w", "1400"),
        (0, None, "numa_balancing", "1"),
        (0, 0, "power_cap_w", "900"),
    ]
    assert any("900 W" in note for note in run_notes(folder.read()))
