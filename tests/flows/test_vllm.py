"""The flow on the real vLLM."""

import re
import shutil

import httpx
import pytest

from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.benchmark.sweep import Sweep
from k3repro.tasks.provision.engine import provision_engine
from k3repro.warehouse.check_file import read_answers
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from tests.doubles import podman_image, slurm_cluster
from tests.flows.test_container import containers, image_of, in_container
from tests.flows.test_real_engine import flip_one_sign
from tests.real_engines import ONE_THREAD, provision_with_reference
from tests.support import BIN, alive, background, descendants, k3repro, sets, wait_until

pytestmark = pytest.mark.engine

ONE_CELL = (
    ONE_THREAD,
    "workloads.sweep={concurrency: [2], repeats: 1}",
    "checks.logits={under_load: false, probes: 2, sampled_tokens: 0}",
)
PLAIN = "arms.ngram=null"


def counters(url):
    text = httpx.get(f"{url}/metrics", trust_env=False).text
    names = ("drafts", "accepted_tokens")
    return [float(re.search(rf"spec_decode_num_{n}_total{{.*}} (.*)", text)[1]) for n in names]


@pytest.mark.ci
def test_a_speculating_arm_is_valid_with_vllms_own_accept_length(
    run_flow, user_cache, home, monkeypatch
):
    time_cell, counted = Sweep._time, []

    def between_counters(sweep, key):
        before = counters(sweep._server.api.url)
        time_cell(sweep, key)
        counted.extend(b - a for a, b in zip(before, counters(sweep._server.api.url), strict=True))

    monkeypatch.setattr(Sweep, "_time", between_counters)
    record = run_flow("cpu-vllm", "arms.baseline=null", *ONE_CELL)

    assert record.status == "valid", record.error
    errors = [c.observed for c in record.checks if c.metric == "max_logprob_error"]
    assert len(errors) == 2 and max(errors) < 1e-3
    (cell,), (drafts, accepted) = record.cells, counted
    assert accepted > 0 and cell.metrics.accept_length == pytest.approx(1 + accepted / drafts)
    assert (cell.trusted, cell.metrics.cached_tokens_total, cell.server.running_max) == (True, 0, 2)
    assert query(home, "SELECT engine, engine_version, sglang_version FROM runs").rows == [
        ("vllm", "0.35.0", None)
    ]


@pytest.mark.long
def test_one_perturbed_weight_fails_the_logit_checks(run_flow, user_cache, tmp_path):
    _, weights, reference = provision_with_reference(load_recipe("cpu-vllm", ONE_CELL))
    (tmp_path / "reference.json").write_text(reference.model_dump_json())
    perturbed = shutil.copytree(weights.path, tmp_path / "perturbed")
    flip_one_sign(perturbed / "model.safetensors", "model.layers.15.mlp.down_proj.weight")

    planted = (f"model.path={perturbed}", f"checks.logits.reference={tmp_path / 'reference.json'}")
    record = run_flow("cpu-vllm", PLAIN, *ONE_CELL, *planted)

    assert record.status == "quarantined"
    assert [(c.outcome, c.observed > 10 * c.limit) for c in record.checks] == [("failed", True)] * 2


@pytest.mark.long
def test_a_killed_run_leaves_no_process(prefect_api, user_cache, tmp_path):
    log = tmp_path / "run.log"
    with background([BIN / "k3repro", "run", "cpu-vllm", *sets(PLAIN, *ONE_CELL)], log) as run:
        wait_until(lambda: "Checking logits" in log.read_text() or run.poll() is not None, 600)
        family = descendants(run.pid)
        assert len(alive(family)) >= 3, log.read_text()
        run.kill()
        wait_until(lambda: not alive(family))


@pytest.mark.long
def test_each_engines_reference_passes_the_other(run_flow, user_cache, home):
    def checked(recipe, *overrides, against):
        record = run_flow(recipe, *overrides, *ONE_CELL, f"checks.logits.reference={against}")
        assert record.status == "valid", record.error
        assert {check.outcome for check in record.checks} == {"passed"}
        return find_run(home, record.run_id).reference_path

    from_vllm = checked("cpu-vllm", PLAIN, against="baseline")
    from_sglang = checked("cpu-smoke", against="baseline")
    assert "vLLM" in from_vllm.read_text() and "SGLang" in from_sglang.read_text()
    checked("cpu-smoke", against=from_vllm)
    checked("cpu-vllm", PLAIN, against=from_sglang)
    sql = "SELECT engine, precision, draft, trusted_by FROM across_engines ORDER BY engine"
    assert query(home, sql).rows == [
        (engine, "activations float32", "none", "logits") for engine in ("sglang", "vllm")
    ]


@pytest.mark.long
@pytest.mark.skipif(bool(podman_image.why_unavailable()), reason="Podman cannot run here")
def test_in_a_container(run_flow, user_cache, tmp_path, monkeypatch):
    venv = provision_engine(load_recipe("cpu-vllm").environment).runtime.folder
    with image_of(next(venv.glob("lib/*/site-packages")), tmp_path, monkeypatch) as image:
        record = run_flow("cpu-vllm", PLAIN, in_container(image), *ONE_CELL)
        assert containers(image) == []
    assert (record.status, record.engine.image) == ("valid", image.pinned), record.error
    assert record.cells[0].trusted


@pytest.mark.long
def test_on_the_host_with_text_questions_and_a_long_probe(run_flow, user_cache, home):
    venv = provision_engine(load_recipe("cpu-vllm").environment).runtime.folder
    record = run_flow(
        "cpu-vllm",
        PLAIN,
        *ONE_CELL,
        f"environment={{runtime: host, interpreter: {venv}/bin/python}}",
        "server.flags.max-num-batched-tokens=128",
        "workloads.sweep={prompts: text, input_tokens: 128}",
        "corpus=generated-sentences",
        "checks.logits.long_tokens=300",
        "checks.accuracy={dataset: generated-sums, questions: 4, shots: 2, answer_tokens: 24}",
        "checks.retrieval={context_tokens: 300, needles: 1, floor: false}",
    )
    assert (record.status, record.engine.pinned) == ("valid", False), record.error
    checks = {check.name: check for check in record.checks}
    assert checks["logits-long"].outcome == "passed" and checks["logits-long"].observed < 1e-3
    assert checks["accuracy"].positions == 4
    # So small a model gives the code, but not always with the name of its vault.
    (recall,) = read_answers(find_run(home, record.run_id).check_path(checks["retrieval"]))
    assert recall.expected in recall.text


@pytest.mark.long
@pytest.mark.skipif(bool(slurm_cluster.why_unavailable()), reason="Slurm cannot run here")
def test_on_two_nodes(user_cache, tmp_path, home):
    """The model's nine heads cannot be halved, but its layers can."""
    assert k3repro("prepare", "cpu-vllm").returncode == 0
    two = ("nodes=2", "server.flags.pipeline-parallel-size=2")
    argv, log = (
        [BIN / "k3repro", "run", "cpu-vllm", *sets(PLAIN, *ONE_CELL, *two)],
        tmp_path / "log",
    )
    with (
        slurm_cluster.two_nodes(tmp_path) as cluster,
        background(cluster.allocated(argv), log) as run,
    ):
        assert run.wait(900) == 0, log.read_text()
    record = find_run(home, "latest").read()
    assert record.machine.node_count == 2 and record.cells[0].trusted
