"""SGLang's own K3 class on a CPU, held to the plain forward pass."""

import dataclasses
import functools
import subprocess
import time
from pathlib import Path

import pytest

from k3repro.core.records import LaunchRecord
from k3repro.engines.base import Placement, Rank
from k3repro.engines.sglang.client import SglangClient
from k3repro.engines.sglang.command import server_command
from k3repro.environments.loading.loader import load_recipe
from k3repro.machines import ports
from k3repro.machines.supervised import supervised
from k3repro.tasks.provision.engine import provision_engine
from tests.conftest import USER_CACHE
from tests.idle_checks import check_logits
from tests.real_engines import provision_with_reference

pytestmark = pytest.mark.engine

LAUNCHER = Path(__file__).parents[1] / "doubles" / "faulty_cpu_server.py"
MOE_SCALE = "scale_routed_experts"
BFLOAT16_DOT = "multiply_bfloat16_by_value"
KDA_CASTS = "keep_kda_prefill_in_float32"


@pytest.mark.ci
def test_the_recipe_ends_valid_with_the_references_logprobs(run_flow, user_cache):
    record = run_flow("cpu-k3-mini")

    assert record.status == "valid"
    assert {check.name: check.observed < 1e-3 for check in record.checks} == {
        "logits-prefill": True,
        "logits-decode": True,
    }
    assert [cell.trusted for cell in record.cells] == [True, True]


@pytest.fixture(scope="module")
def check_without(tmp_path_factory):
    """The prefill check of one probe, on one real server that undoes the named workarounds."""
    folder, recipe = tmp_path_factory.mktemp("k3-mini"), load_recipe("cpu-k3-mini")
    undone, log = folder / "undone", folder / "server.log"
    undone.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("K3REPRO_CACHE", str(USER_CACHE))
        engine, weights, reference = provision_with_reference(recipe)
    reference = reference.model_copy(update={"probes": reference.probes[:1]})

    port, nccl_port = ports.free_ports(2)
    placement = Placement(
        Path(weights.path), None, "faulty", nccl_port, rendezvous="", scratch=folder
    )
    command = server_command(recipe, "baseline", engine, placement, Rank(0, port))
    python, _, _, *flags = command.argv
    env = {**command.env, "UNDONE_WORKAROUNDS_FILE": str(undone), "K3REPRO_REPORT_DIR": ""}
    command = dataclasses.replace(command, argv=[python, str(LAUNCHER), *flags], env=env)
    api = SglangClient(ports.local_url(ports.LOOPBACK, port), recipe.server.stall_timeout_s)
    launch = LaunchRecord.model_construct(arm="baseline", number=1)

    @functools.cache
    def check(*workarounds):
        undone.write_text(" ".join(workarounds))
        record = next(check_logits(api, launch, recipe.checks.logits, reference))
        print(f"without {workarounds}: {record.observed}")
        return record

    with supervised(command, log) as server:
        deadline = time.monotonic() + recipe.server.startup_timeout_s
        while not api.is_ready():
            assert server.wait(0.25) is None and time.monotonic() < deadline, log.read_text()
        yield check


@pytest.mark.long
@pytest.mark.parametrize("workaround", [MOE_SCALE, KDA_CASTS])
def test_a_silent_error_put_back_fails_the_check(check_without, workaround):
    record = check_without(workaround)
    assert record.outcome == "failed"
    assert record.observed > 10 * record.limit


@pytest.mark.long
def test_the_product_of_raw_bits_fails_the_check_by_far_more_than_rounding(check_without):
    """Only KDA's casts give `tl.dot` a bfloat16, and they fail the check on their own."""
    record = check_without(BFLOAT16_DOT, KDA_CASTS)
    assert record.outcome == "failed"
    assert record.observed > 20 * check_without(KDA_CASTS).observed


@pytest.mark.long
@pytest.mark.parametrize(
    "undone",
    [(), (BFLOAT16_DOT,)],
    ids=["no fault", "no bfloat16 to multiply"],
)
def test_the_same_server_passes_otherwise(check_without, undone):
    assert check_without(*undone).outcome == "passed"


def test_cpu_support_refuses_to_load_where_sglang_would_take_a_gpu(user_cache):
    recipe = load_recipe("cpu-k3-mini")
    env = recipe.settings("baseline").env
    command = provision_engine(recipe.environment).command("unused", [], env, name="refusal")
    code = "import torch, k3repro_engine.cpu as cpu; torch.cuda.is_available = lambda: True; cpu.prepare()"
    done = subprocess.run(
        [command.argv[0], "-c", code], env=command.env, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "must not load on a GPU" in done.stderr
