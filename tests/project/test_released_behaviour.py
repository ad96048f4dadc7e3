"""An old name does not only import: it leads to the code that runs today."""

import importlib
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from k3repro.core import workloads
from k3repro.core.errors import BadInput
from k3repro.core.specs import ServerSpec
from k3repro.flows.support.prefect_api import call_regardless
from k3repro.inputs import numbers


def test_a_moved_module_is_the_same_under_both_names():
    assert importlib.import_module("k3repro.environments.numbers") is numbers
    assert numbers.__name__ == numbers.__spec__.name == "k3repro.inputs.numbers"


def test_a_renamed_class_is_the_same_class_and_an_old_pickle_finds_it():
    assert pickle.loads(b"ck3repro.core.specs\nServer\n.") is ServerSpec


def test_a_constant_that_is_patched_by_its_old_name_reaches_its_new_module_and_comes_back():
    before = workloads.MOST_PROMPT_TOKENS_IN_A_CELL
    with mock.patch("k3repro.environments.rules.MOST_PROMPT_TOKENS_IN_A_CELL", 7):
        assert workloads.MOST_PROMPT_TOKENS_IN_A_CELL == 7
    assert before == workloads.MOST_PROMPT_TOKENS_IN_A_CELL


def test_a_star_import_brings_the_names_that_have_left():
    found = {}
    exec("from k3repro.environments.rules import *", found)
    assert {"context_needed", "MOST_PROMPT_TOKENS_IN_A_CELL"} <= found.keys()


@pytest.mark.parametrize("module", ["core.specs", "environments.rules", "environments.numbers"])
def test_a_name_that_never_was_is_an_error(module):
    with pytest.raises(ImportError, match="never"):
        exec(f"from k3repro.{module} import never")


def test_a_moved_module_runs_as_a_program():
    found = subprocess.check_output([sys.executable, "-m", "k3repro.tasks.process.ports", "2"])
    assert len(set(found.split())) == 2


def test_the_released_decode_takes_any_fallback():
    from k3repro.environments.saved_text import decode as released

    path = Path("f.txt")
    assert released(path, "да\r\n".encode("cp1251"), fallback="cp1251") == "да\n"
    assert released(path, "да".encode(), fallback="cp1251") == "да"
    with pytest.raises(BadInput, match="not UTF-8"):
        released(path, "да".encode("cp1251"))
    with pytest.raises(BadInput, match="workbook"):
        released(path, b"\xd0\xcf\x11\xe0", fallback="cp1251")


@pytest.mark.slow
def test_a_flow_that_is_made_of_the_old_steps_gives_a_valid_run(toy):
    from tests.project.released_flow import reproduce

    run = call_regardless(reproduce, [str(toy)])
    assert run.status == "valid"
    assert [cell.trusted for cell in run.cells] == [True]


def test_the_old_clients_keep_what_they_inherited(fake_server):
    from k3repro.tasks.accuracy.client import Completer, OpenAiCompleter, SglangCompleter
    from k3repro.tasks.check.openai_client import OpenAiApi
    from k3repro.tasks.serve.api import Api

    url = fake_server().url
    for kind in (OpenAiApi, OpenAiCompleter, SglangCompleter):
        api = kind(url, 30)
        api.flush_cache()
        assert isinstance(api, Api) and isinstance(api, Completer) and api.is_ready()
        assert api.server_info()["version"] == Api(url, 30).server_info()["version"]


def test_the_old_scorer_goes_through_the_api_that_it_was_given():
    from k3repro.tasks.check.client import Ask, SglangClient

    api = mock.Mock(**{"generate.return_value": {"output_ids": [7]}})
    scorer = SglangClient(api)
    scorer.forget()
    api.flush_cache.assert_called_once_with()
    assert scorer.send(Ask("probe", [5], 1)).token_ids == [5, 7]
