import http.client

import pytest

from k3repro.core.errors import Unreachable
from k3repro.engines.json_api import JsonApi


@pytest.mark.parametrize(
    ("cause", "ending"), [(TimeoutError("timed out"), "stalled"), (ConnectionRefusedError(), None)]
)
def test_a_connection_that_times_out_is_a_stall_even_when_reworded(monkeypatch, cause, ending):
    def connect(_):
        raise cause

    monkeypatch.setattr(http.client.HTTPConnection, "connect", connect)
    with pytest.raises(Unreachable) as caught:
        JsonApi("http://127.0.0.1:1", 1).ask("/v1/models")
    assert caught.value.ending == caught.type("in a cell, the same").ending == ending
