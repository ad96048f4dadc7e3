"""`reference` and `check`, and recipes that name a reference, against the fake server."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pyarrow.parquet as pq
import pytest

from k3repro.cli.main import _exit_code
from k3repro.core.check_specs import AccuracyCheck
from k3repro.core.files import file_sha256
from k3repro.core.progress import log
from k3repro.core.reasons import CheckSkip
from k3repro.core.reference import read_reference, write_reference
from k3repro.environments.loading.loader import load_recipe
from k3repro.tasks.accuracy.exam import load_exam
from k3repro.tasks.check import background
from k3repro.tasks.check.standalone import haystack_for, task_results
from k3repro.tasks.check.target import Access, connect
from k3repro.tasks.doctor.supplies import supply_findings
from tests.doubles import fake_engine, fake_sglang
from tests.doubles.fake_completions import speak
from tests.doubles.pupil import Pupil, serving, write_sums
from tests.support import sets


@pytest.fixture
def cli(monkeypatch, capsys):
    """Returns the exit code and the JSON value, or with `text` what was printed."""
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", log.propagate)
    monkeypatch.setattr(background, "_HEAD_START_S", 0.05)
    monkeypatch.setenv("K3REPRO_API_KEY", "")

    def run(*arguments, text=False):
        words = [*map(str, arguments), *([] if text else ["--json"])]
        monkeypatch.setattr("sys.argv", ["k3repro", *words])
        code, printed = _exit_code(), capsys.readouterr().out
        return code, printed if text else json.loads(printed)

    return run


@pytest.fixture
def recipe(tmp_path):
    return fake_engine.write_recipe(tmp_path)


@pytest.fixture
def file(recipe):
    return recipe.with_name("reference.json")


@pytest.fixture
def capture(cli, recipe):
    def run(server, path, *more, streams=0):
        sizes = sets("checks.logits.probes=1", "checks.logits.decode_tokens=4")
        options = ("--endpoint", server.url, "--repeats", 1, "--concurrency", streams, *sizes)
        return cli("reference", "capture", recipe, "-o", path, *options, *more)

    return run


@pytest.fixture
def check(cli, file):
    def run(server, *more, reference=file):
        code, found = cli("check", server.url, "--reference", reference, "--concurrency", 0, *more)
        outcomes = {
            c["name"]: c["outcome"] for c in found.get("checks", []) if c["arm"] == "server"
        }
        return code, outcomes or found["error"]

    return run


def test_a_capture_checks_a_server_from_another_home(
    cli, capture, fake_server, tmp_path, monkeypatch
):
    server, path, rows = (
        fake_server("--dtype", "bfloat16"),
        tmp_path / "new.json",
        tmp_path / "rows",
    )
    code, made = capture(server, path, *sets("checks.logits.long_tokens=140"), streams=2)
    assert (code, made["file_sha256"]) == (0, file_sha256(path))
    assert set(made["noise"]["same-config"]) == {"prefill", "decode", "long"}
    assert (
        f'reference_sha256: "{file_sha256(path)}"' in cli("reference", "show", path, text=True)[1]
    )
    monkeypatch.setenv("K3REPRO_HOME", str(tmp_path / "other"))
    options = ("--accelerator", "cpu", "--concurrency", 2, "--positions", rows)
    code, found = cli("check", server.url, "--reference", path, *options)
    judged = {(c["outcome"], c["relation"], c["limits_from"]) for c in found["checks"]}
    assert (code, judged) == (0, {("passed", "same-config", "noise")})
    assert {c["concurrency"] for c in found["checks"]} == {None, 2}
    assert pq.read_table(rows).num_rows == sum(c["positions"] for c in found["checks"])


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["--speculative-algorithm", "DSPARK"], 2, "speculat"),
        (["--fault", "refuses-logprobs"], 2, "cannot give a reference"),
        (["--fault", "nan-logprob"], 1, "not finite"),
        (["--fault", "second-best"], 1, "nothing was written"),
    ],
)
def test_a_bad_capture_leaves_the_old_file(capture, fake_server, file, flags, code, cause):
    before = file.read_bytes()
    found, answer = capture(fake_server(*flags), file)
    assert (found, file.read_bytes()) == (code, before)
    assert cause in answer["error"]


@pytest.mark.parametrize("name", ["missing/new.json", "."])
def test_an_unwritable_output_is_refused_before_the_work(cli, tmp_path, name):
    code, answer = cli("reference", "capture", "no-such-recipe", "-o", tmp_path / name)
    assert (code, "name a" in answer["error"]) == (2, True)


def test_calibration_adds_noise_but_no_fault(cli, capture, fake_server, tmp_path):
    path = tmp_path / "new.json"
    made = capture(fake_server("--dtype", "bfloat16"), path)[1]

    def calibrate(fault):
        options = ("--relation", "other-hardware", "--repeats", 1, "--concurrency", 0)
        return cli("reference", "calibrate", path, fake_server("--fault", fault).url, *options)

    assert (calibrate("second-best")[0], file_sha256(path)) == (1, made["file_sha256"])
    code, found = calibrate("wrong-prefill")
    assert (code, found["id"]) == (0, made["id"])
    assert found["noise"]["same-config"] == made["noise"]["same-config"]
    assert found["noise"]["other-hardware"]["prefill"]["mean_kl"] > 0


def test_a_fault_fails_the_command(cli, fake_server, file):
    url = fake_server("--fault", "second-best").url
    code, printed = cli("check", url, "--reference", file, "--concurrency", 0, text=True)
    assert (code, "did not take the server's own best token" in printed) == (1, True)


def test_a_scorer_catches_greedy_in_place_of_sampling(check, fake_server):
    server = fake_server("--fault", "refuses-logprobs", "always-greedy")
    code, alone = check(server, "--sampled-tokens", 512)
    assert (code, alone["tokens-reference"], alone["tokens-sampled"]) == (0, "passed", "skipped")
    code, scored = check(server, "--sampled-tokens", 512, "--scorer", fake_server().url)
    assert (code, scored["tokens-greedy"], scored["tokens-sampled"]) == (1, "passed", "failed")
    code, unsure = check(server, "--scorer", fake_server("--fault", "wrong-prefill").url)
    assert (code, unsure["tokens-greedy"]) == (1, "skipped")


@pytest.mark.parametrize(
    ("dialect", "cap", "fault", "code", "prefill", "decode"),
    [
        ("vllm", 20, "none", 0, "passed", "passed"),
        ("vllm", 5, "none", 0, "passed", "passed"),
        ("vllm", 5, "wrong-prefill", 1, "failed", "passed"),
        ("llama", 10, "none", 0, "skipped", "passed"),
        ("llama", 20, "late-decode", 1, "skipped", "failed"),
        ("text", 20, "none", 3, "skipped", "skipped"),
    ],
)
def test_openai_servers(check, fake_server, dialect, cap, fault, code, prefill, decode):
    found, outcomes = check(speak(fake_server("--fault", fault), dialect, cap))
    assert (found, outcomes["logits-prefill"], outcomes["logits-decode"]) == (code, prefill, decode)


def test_another_tokenizer_is_refused(capture, check, fake_server, tmp_path, monkeypatch):
    server = fake_server()
    capture(server, tmp_path / "new.json")
    monkeypatch.setattr(fake_sglang, "spell", lambda text: list(text.upper().encode()))
    code, error = check(server, reference=tmp_path / "new.json")
    assert (code, "another tokenizer" in error) == (2, True)


def test_keys_and_caps(check, fake_server):
    server = fake_server("--required-bearer", "sk-right-key", "--resolved-request-cap", 2)
    assert check(server) == (3, f"{server.url} wants another key; set K3REPRO_API_KEY")
    assert check(server, "--api-key", "sk-right-key")[0] == 0
    assert check(server, "--api-key", "sk-right-key", "--concurrency", 3)[0] == 2
    assert check(server, "--questions", 3)[0] == 2


def findings(recipe, *overrides):
    spec = load_recipe(str(recipe), ["server.endpoint=http://127.0.0.1:30000", *overrides])
    return [f for f in supply_findings(spec, []) if f.topic.startswith("reference")]


def rewrite(file, **changes):
    write_reference(file, read_reference(file).model_copy(update=changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-50]), "not a whole reference"),
        (lambda file: file.write_text(file.read_text().replace("-0.69", "-0.68")), "damaged"),
        (partial(rewrite, model="other"), "for other, not for toy"),
        (partial(rewrite, tokenizer_sha256="1" * 64), "another tokenizer"),
    ],
)
def test_the_doctor_refuses_a_wrong_file_by_name(recipe, file, damage, cause):
    rewrite(file)
    assert [finding.outcome for finding in findings(recipe)] == ["ok"]
    pin = f"checks.logits.reference_sha256='{file_sha256(file)}'"
    damage(file)
    (found,), (pinned,) = findings(recipe), findings(recipe, pin)
    assert (found.bad_input, str(file) in found.detail, cause in found.detail) == (True,) * 3
    assert "the recipe pins" in pinned.detail


def test_another_revision_is_a_warning(recipe, file):
    rewrite(file, revision="a" * 40)
    assert [f.outcome for f in findings(recipe, f"model.revision={'b' * 40}")] == ["ok", "warning"]


def test_a_url_is_fetched_once_and_held_to_its_hash(recipe, file, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=file.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        url = f"checks.logits.reference=http://127.0.0.1:{host.server_port}/{file.name}"
        pin = f"checks.logits.reference_sha256='{file_sha256(file)}'"
        (wrong,) = findings(recipe, url, f"checks.logits.reference_sha256={'f' * 64}")
        (right,) = findings(recipe, url, pin)
        host.shutdown()
    assert ("the recipe pins" in wrong.detail, right.outcome) == (True, "ok")
    assert findings(recipe, url, pin) == [right]


def test_questions_need_no_sglang(tmp_path):
    exam = load_exam(AccuracyCheck(dataset=str(write_sums(tmp_path, 9)), floor=0.9))
    with serving(Pupil(errs_on=lambda n: True)) as url:
        target = connect(Access(url, 30))
        (result,) = task_results(target, exam, None)
    assert (result.record.name, result.record.outcome) == ("accuracy", "failed")


def test_retrieval_is_asked_only_of_a_server_that_states_its_limits(fake_server):
    sglang, vllm = fake_server(), speak(fake_server(), "vllm")
    assert len(haystack_for(connect(Access(sglang.url, 30)), 1000).token_ids) == 1000
    skipped = haystack_for(connect(Access(vllm.url, 30)), 1000)
    assert (skipped.skip, "how long" in skipped.reason) == (CheckSkip.UNSUPPORTED, True)


def test_checks_that_ended_outlive_the_server(cli, fake_server, file, tmp_path):
    options = ("--concurrency", 0, "--accuracy", write_sums(tmp_path, 6))
    server = speak(fake_server(), "vllm")
    code, found = cli("check", server.url, "--reference", file, *options)
    assert (code, [c["outcome"] for c in found["checks"]]) == (3, ["passed", "passed"])
    assert "/v1/completions" in found["error"]
