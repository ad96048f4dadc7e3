import os
import threading

import pytest

from k3repro.machines.nodes import Node
from k3repro.machines.page_cache import read_on_every_node
from k3repro.machines.site import Host, Site
from tests.doubles import records


def site(nodes):
    machine = records.MACHINE.model_copy(update={"nodes": (records.NODE,) * nodes})
    return Site(machine, (Host(Node()),) * nodes)


def weights(folder, size_bytes=8):
    return records.WEIGHTS.model_copy(update={"path": str(folder), "size_bytes": size_bytes})


@pytest.mark.slow
def test_every_node_reads_and_one_that_cannot_stops_nothing(tmp_path, progress):
    (tmp_path / "model.safetensors").symlink_to("gone")
    read_on_every_node(weights(tmp_path), site(2))
    assert ["No such file" in line for line in progress[-2:]] == [True, True]


@pytest.mark.slow
def test_a_shard_is_read_to_its_end(tmp_path, progress, monkeypatch):
    """A pipe takes only as much as is read from it."""
    os.mkfifo(shard := tmp_path / "model.safetensors")
    monkeypatch.setattr(Site, "nodes", [Node(), IdleNode()])
    taken = []
    writer = threading.Thread(
        target=lambda: taken.append(shard.write_bytes(bytes(2**24))), daemon=True
    )
    writer.start()
    read_on_every_node(weights(tmp_path), site(2))
    writer.join(10)
    assert taken == [2**24]
    assert not [line for line in progress if "Warning" in line]


class IdleNode(Node):
    def place(self, command):
        return type(command)(["/bin/true"])


@pytest.mark.parametrize(("nodes", "size_bytes"), [(1, 8), (2, 10**13)])
def test_nothing_is_read_where_no_node_could_be_ahead(nodes, size_bytes, tmp_path, progress):
    read_on_every_node(weights(tmp_path, size_bytes), site(nodes))
    assert progress == []
