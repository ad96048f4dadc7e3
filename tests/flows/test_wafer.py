"""The three Wafer recipes, as they are shipped, from an empty cache to verdicts and a report.

Each runs once, into one home, on a `rented_node`. Their speeds are the doubles', and mean nothing.
"""

import html
import json
import re
import subprocess
import zipfile
from dataclasses import dataclass

import httpx
import pytest

from k3repro.core.records import RunRecord
from k3repro.environments.loading.loader import load_recipe
from k3repro.machines.ports import free_ports
from k3repro.tasks.plan.commands import launch_additions
from k3repro.tasks.shakedown.outcome import ArmOutcome
from k3repro.warehouse.folder import find_run
from tests import launches
from tests.doubles import slurm_cluster
from tests.doubles.rented_node import RentedNode, rented_node
from tests.support import BIN, background, command, duckdb_client, k3repro, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.ci]

SYSTEMS = ["mi355x", "b300", "b200"]
ADDED_EVERYWHERE = {
    *("--model-path", "--speculative-draft-model-path", "--served-model-name"),
    *("--host", "--port", "--nccl-port"),
    *("SGLANG_HOST_IP", "GLOO_SOCKET_IFNAME", "SGLANG_WARMUP_TIMEOUT"),
    *("SGLANG_PYSPY_DUMP_BEFORE_CRASH", "SGLANG_CUDA_COREDUMP_BEFORE_CRASH"),
    *("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"),
    *("PYTHONUNBUFFERED", "PYTHONPATH", "K3REPRO_REPORT_DIR"),
}
ADDED = {
    "mi355x": ADDED_EVERYWHERE | {"K3REPRO_FIXES"},
    "b300": ADDED_EVERYWHERE,
    "b200": ADDED_EVERYWHERE
    | {"--nnodes", "--node-rank", "--dist-init-addr"}
    | {"NCCL_SOCKET_IFNAME", "NCCL_DEBUG", "NCCL_DEBUG_SUBSYS"},
}
OTHER_CLAIMS = {
    "mi355x": {
        *("speculation-single-stream", "speculation-moderate-load", "speculation-peak"),
        *("peak-concurrency-plain", "peak-concurrency-speculative"),
        *("mi355x-prefill-time", "fallback-prefill-rate"),
        *("padded-prefill-rate", "padded-prefill-gain"),
    },
    "b300": {"b300-prefill-time"},
    "b200": set(),
}
FILE_STORE = "--env=SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=file:///rendezvous"


@dataclass(frozen=True)
class Rental:
    system: str
    node: RentedNode
    plan: dict
    exit_code: int
    printed: str
    logged: str
    record: RunRecord

    def received(self, arm):
        """The arguments with which `docker` started each rank of the arm."""
        (launch,) = (launch for launch in self.record.launches if launch.arm == arm)
        name = launches.value_of("--served-model-name", launch.command)
        ranks = [call for call in self.node.docker_calls() if name in call["arguments"]]
        ranks.sort(key=lambda call: launches.value_of("--node-rank", call["arguments"]))
        assert len({call["node"] for call in ranks}) == len(ranks) == self.record.recipe.nodes
        return [call["arguments"] for call in ranks]

    def shaken_down(self):
        """Those of the launches on dummy weights, in their order."""
        calls = (call["arguments"] for call in self.node.docker_calls())
        return [call for call in calls if launches.value_of("--load-format", call) == "dummy"]

    def planned(self, arm):
        return next(planned["commands"] for planned in self.plan["arms"] if planned["name"] == arm)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("wafer")


@pytest.fixture(autouse=True)
def home(shared, monkeypatch):
    monkeypatch.setenv("K3REPRO_HOME", str(shared / "home"))
    return shared / "home"


def rent(shared, system, run, network=(), **options):
    """`run` takes the recipe's name and the node's variables, and gives the finished process."""
    name = f"wafer-{system}"
    with rented_node(shared / system, name, network=network, **options) as node:
        env = node.env | {"K3REPRO_HOME": str(shared / "home")}
        # Migrating Prefect's blank database takes ten seconds, so the nodes share it.
        (shared / "prefect").mkdir(exist_ok=True)
        (shared / system / "cache").mkdir()
        (shared / system / "cache" / "prefect").symlink_to(shared / "prefect")

        def plan():
            argv = [*network, BIN / "k3repro", "plan", name, "--json"]
            return json.loads(subprocess.check_output(argv, env=env))

        # An image that is known only by its tag has its digest once the run has locked it.
        before = plan() if load_recipe(name).environment.digest else None
        done = run(name, env)
        printed = done.stdout + done.stderr
        assert done.returncode in (0, 1), printed
        folder = find_run(shared / "home", "latest")
        record, logged = folder.read(), folder.progress_log.read_text()
        assert record.recipe.name == name, printed
        return Rental(system, node, before or plan(), done.returncode, printed, logged, record)


@pytest.fixture(scope="module")
def mi355x(shared):
    """By `k3repro run`. The arm without speculation loses its custom all-reduce."""
    return rent(
        shared,
        "mi355x",
        lambda name, env: k3repro("run", name, env=env),
        image_env={"FAKE_BREAKS_PLAIN_ALL_REDUCE": "1"},
    )


@pytest.fixture(scope="module")
def b300(shared):
    """By `prefect deployment run`."""

    def deploy(name, env):
        env = env | {"PREFECT_HOME": str(shared / "served"), "PREFECT_RUNNER_POLL_FREQUENCY": "2"}
        log = shared / "serve.log"
        argv = [BIN / "k3repro", "serve", "--port", free_ports(1)[0]]
        with background(argv, log, env=env, cwd=shared):
            url = wait_until(lambda: re.search(r"export PREFECT_API_URL=(\S+)", log.read_text()))[1]
            offered = f"{url}/deployments/name/reproduce/default"
            wait_until(lambda: httpx.get(offered, trust_env=False, timeout=60).is_success)
            start = ("deployment", "run", "reproduce/default", "-p", f"recipe={name}", "--watch")
            # Prefect's own command would watch the run through the proxy.
            direct = {"PREFECT_API_URL": url, "NO_PROXY": "127.0.0.1"}
            return command("prefect", *start, env=env | direct)

    return rent(shared, "b300", deploy)


@pytest.fixture(scope="module")
def b200(shared):
    """By `k3repro run` in an allocation of two nodes."""
    if reason := slurm_cluster.why_unavailable():
        pytest.skip(reason)
    with slurm_cluster.two_nodes(shared / "slurm") as cluster:

        def allocate(name, env):
            argv = cluster.allocated([BIN / "k3repro", "run", name])
            return subprocess.run(
                argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )

        yield rent(shared, "b200", allocate, cluster.prefix)


@pytest.fixture(params=SYSTEMS)
def rental(request):
    return request.getfixturevalue(request.param)


def verdicts(*runs):
    done = k3repro("verdict", *runs, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_run_is_valid_and_its_cells_are_trusted(rental):
    record = rental.record
    # One gate judges the machine that runs this test, which may have been paused in a cell or two.
    paused = {g.cell for g in record.gates if (g.name, g.outcome) == ("client-headroom", "failed")}
    assert len(paused) <= len(record.cells) // 20
    assert {cell.key for cell in record.cells if not cell.trusted} == paused, rental.printed
    assert (record.status, rental.exit_code) == (("quarantined", 1) if paused else ("valid", 0))
    # A sweep that still rises asks for one level more than the pools hold.
    for key in (cell.key for cell in record.skipped_cells):
        assert key.is_scout and key.concurrency > record.recipe.workloads[key.workload].most_streams
    assert {(cell.key.arm, cell.key.workload, cell.key.concurrency) for cell in record.cells} == {
        (arm, name, level)
        for arm in ("tuned", "baseline")
        for name, workload in load_recipe(record.recipe.name).workloads.items()
        for level in workload.concurrency
    }


def test_both_arms_are_checked_although_dspark_gives_no_logprobs(rental):
    passed = {
        arm: {c.name for c in rental.record.checks if (c.arm, c.outcome) == (arm, "passed")}
        for arm in ("tuned", "baseline")
    }
    assert passed == {
        "tuned": {
            *("tokens-greedy", "tokens-long", "tokens-sampled"),
            *("tokens-greedy-c64-load", "tokens-sampled-c64-load"),  # At the headline's top level.
            *("tokens-greedy-load", "tokens-sampled-load"),
            *("accuracy", "accuracy-paired", "retrieval"),
        },
        "baseline": {
            *("logits-prefill", "logits-decode", "logits-long"),
            *("logits-prefill-load", "logits-decode-load", "accuracy", "retrieval"),
        },
    }


def test_what_was_rented_and_fetched_is_recorded(rental, home):
    record, gpus = rental.record, 16 if rental.system == "b200" else 8
    sql = f"SELECT lower(accelerator) AS system, gpu_count, pinned FROM runs WHERE run_id = '{record.run_id}'"
    assert duckdb_client(home, sql) == [
        {"system": rental.system, "gpu_count": gpus, "pinned": True}
    ]
    assert record.weights.revision == record.recipe.model.revision
    assert record.draft_weights.revision == record.recipe.draft.revision
    for cell in record.cells:
        if not cell.key.workload.startswith("prefill"):
            assert bool(cell.metrics.accept_length) == (cell.key.arm == "tuned")
            assert 1 <= cell.server.running_max <= cell.key.concurrency


def test_nothing_is_left_running_and_nothing_else_was_asked_for(rental):
    assert rental.node.processes() == []
    assert rental.node.containers() == []
    assert rental.node.strays() == []


def test_run_starts_what_plan_prints(rental):
    for arm in ("tuned", "baseline"):
        for planned, received in zip(rental.planned(arm), rental.received(arm), strict=True):
            assert launches.differences(planned, received) == []


def test_a_launch_has_only_the_recipe_and_the_listed_additions(rental):
    recipe = load_recipe(rental.record.recipe.name)
    added = set()
    for arm in recipe.arms:
        for received in rental.received(arm):
            added |= launches.beyond_recipe(received, recipe.settings(arm))
    assert added == ADDED[rental.system]
    assert added == {addition.name for addition in launch_additions(recipe)}


@pytest.mark.parametrize(
    ("word", "planted", "named"),
    [
        ("--entrypoint=sh", [FILE_STORE, "--entrypoint=sh"], "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"),
        ("--trust-remote-code", ["--trust-remote-code", "--disable-cuda-graph"], "--disable-cuda-graph"),
        ("--env=SGLANG_USE_AITER=1", ["--env=SGLANG_USE_AITER=0"], "SGLANG_USE_AITER"),
        ("--disable-radix-cache", [], "--disable-radix-cache"),
        ("bfloat16", ["float16"], "--dtype"),
    ],
)  # fmt: skip
def test_both_comparisons_see_a_launch_that_was_changed(mi355x, word, planted, named):
    (planned,), (received,) = mi355x.planned("tuned"), mi355x.received("tuned")
    index = received.index(word)
    received[index : index + 1] = planted
    assert launches.differences(planned, received)
    settings = mi355x.record.recipe.settings("tuned")
    assert launches.beyond_recipe(received, settings) - ADDED["mi355x"] == {named}


def test_each_arm_was_shaken_down_as_it_then_ran(rental):
    recipe, calls = rental.record.recipe, rental.shaken_down()
    assert len(calls) == len(recipe.arms) * recipe.nodes
    for call in calls:
        arm = "tuned" if "--speculative-algorithm" in call else "baseline"
        more = launches.beyond_recipe(call, recipe.settings(arm)) - ADDED[rental.system]
        assert more - {"--model-loader-extra-config"} == {"--load-format"}
    for arm in recipe.arms:
        assert ArmOutcome(arm=arm, outcome="passed").headline in rental.logged


def test_only_several_nodes_read_the_weights_beforehand(rental):
    assert ("into the memory of every node" in rental.logged) == (rental.system == "b200")


def test_both_fixes_ran_on_every_rank(mi355x):
    fixes = {fix.name: (fix.arm, fix.state, fix.rank_calls) for fix in mi355x.record.fixes}
    ran = ("tuned", "applied", (1,) * 8)
    assert fixes == {"top-k-renorm": ran, "mla-head-pad": ran}


def test_a_lost_all_reduce_is_announced_at_once_and_stored(mi355x):
    (lost,) = (fallback for fallback in mi355x.record.fallbacks if fallback.kind == "degraded")
    assert (lost.arm, lost.name) == ("baseline", "no-custom-all-reduce")
    before_its_cells = mi355x.printed.partition("Measuring baseline")[0]
    for where in ("[shakedown] ", ""):
        assert f"\n{where}Arm baseline is DEGRADED" in before_its_cells


def test_a_lost_all_reduce_stands_beside_that_arm_s_figures_and_verdicts(mi355x, home):
    run_id, lost = mi355x.record.run_id, "no-custom-all-reduce"
    sql = f"SELECT DISTINCT arm, degraded FROM cells WHERE run_id = '{run_id}' ORDER BY arm"
    assert duckdb_client(home, sql) == [
        {"arm": "baseline", "degraded": lost},
        {"arm": "tuned", "degraded": None},
    ]
    rows = re.findall(r"^(\w+(?: \(DEGRADED\))?) +(?:sweep|sampled|prefill)", mi355x.printed, re.M)
    assert set(rows) == {"tuned", "baseline (DEGRADED)"}
    assert "baseline (DEGRADED)" in (home / "reports" / f"{run_id}.html").read_text()
    marked = [one for one in verdicts(run_id) if one["degraded"]]
    assert all(lost in one["reason"] for one in marked)
    on_the_tuned_arm = {"peak-concurrency-speculative", "padded-prefill-rate"}
    assert {one["claim"] for one in marked} == OTHER_CLAIMS["mi355x"] - on_the_tuned_arm


def test_every_claim_about_the_system_gets_a_figure(rental, home):
    found = verdicts(rental.record.run_id)
    judged = {one["claim"] for one in found if one["measured"] is not None}
    own = {f"{rental.system}-{what}" for what in ("single-stream", "peak", "per-gpu", "per-dollar")}
    assert judged == own | OTHER_CLAIMS[rental.system]
    for claim in own:
        assert {one["prompts"] for one in found if one["claim"] == claim} == {"random", "text"}
    page = (home / "reports" / f"{rental.record.run_id}.html").read_text()
    assert all(one["says"] in html.unescape(page) for one in found if one["claim"] in judged)


@pytest.mark.parametrize("other", ["b300", "b200"])
def test_the_systems_are_compared_in_the_verdicts_and_the_report(request, mi355x, other, tmp_path):
    runs = {mi355x.record.run_id, request.getfixturevalue(other).record.run_id}
    ratios = [one for one in verdicts() if "-over-" in one["claim"] and other in one["claim"]]
    assert len({one["claim"] for one in ratios}) == {"b300": 4, "b200": 3}[other]
    for ratio in ratios:
        assert ratio["measured"] > 0, ratio["reason"]
        assert {ratio["run_id"], ratio["other_run_id"]} == runs
    page = tmp_path / "report.html"
    assert k3repro("report", "-o", page).returncode == 0
    for text in (*runs, *(ratio["says"] for ratio in ratios)):
        assert text in html.unescape(page.read_text())


def test_its_bundle_verifies_and_names_nothing_of_the_node(rental, shared, tmp_path):
    bundle = tmp_path / "run.zip"
    for arguments in (("export", rental.record.run_id, "-o", bundle), ("verify", bundle)):
        done = k3repro(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    with zipfile.ZipFile(bundle) as files:
        assert not [n for n in files.namelist() if bytes(shared) in files.read(n)]


def test_the_double_of_docker_gives_a_container_only_what_its_command_does(b300, tmp_path):
    (tmp_path / "mounted").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "mounted" / "link").symlink_to("../file")
    mount = f"--mount=type=bind,src={tmp_path}/mounted,dst={tmp_path}/mounted,readonly"
    faults = {
        f"open('{tmp_path}/file')": "It is not mounted",
        f"open('{tmp_path}/mounted/link')": "It is not mounted",
        f"open('{tmp_path}/mounted/new', 'w')": "Read-only file system",
        "import os; os.environ['HF_ENDPOINT']": "KeyError",
    }
    docker, env = b300.node.folder / "docker" / "bin" / "docker", b300.node.env
    for code, error in faults.items():
        options = ["--name=probe", "--workdir=/", "--entrypoint=python3", mount]
        argv = [docker, "run", *options, b300.record.engine.image, "-c", code]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        subprocess.run([docker, "rm", "--force", "probe"], env=env, check=True)
        assert error in done.stderr
