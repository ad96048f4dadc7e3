import pytest

from k3repro.engines.sglang.server_info import resolved


@pytest.mark.parametrize(
    ("version", "reported"),
    [
        ("0.5.15.post1.dev20260723+g1a2b3c4", 1000),
        ("0.5.20", 1000),
        ("a branch", 1000),
        ("0.5.21rc1", 8000),
        ("0.5.23", 8000),
        ("1.0.1", 8000),
    ],
)
def test_a_sharded_cache_is_counted_once(version, reported):
    info = {"version": version, "dcp_size": 8, "max_total_num_tokens": reported}
    assert resolved(info).token_capacity == 8000
