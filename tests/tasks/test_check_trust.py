"""What must not fail an honest arm, cost a load, or leave a wrong arm trusted."""

import subprocess
import sys

import pytest

from k3repro.core.check_records import CheckRecord, Evidence, Transcript
from k3repro.core.errors import BadInput, ServerError
from k3repro.core.reasons import UNCHECKED, CheckSkip
from k3repro.core.reference import Setup, write_reference
from k3repro.engines.client import Ask, Unsupported, WrongAnswer
from k3repro.engines.sglang.client import SglangClient
from k3repro.tasks.check.arm import ArmChecks
from k3repro.tasks.check.probes import probe_prompts
from k3repro.tasks.check.reference import kept_reference
from k3repro.tasks.check.standalone import Checker
from k3repro.tasks.check.steps import prepare_reference
from k3repro.tasks.check.target import Access, connect
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server
from k3repro.warehouse.folder import RunFolder
from tests.doubles import records

TUNED = "arms.tuned.flags={speculative-algorithm: NGRAM}"
SELF = "checks.logits={reference: baseline, probes: 1, decode_tokens: 4}"


def tuned(name, outcome="passed", **fields):
    return CheckRecord(arm="tuned", launch=1, name=name, outcome=outcome, **fields)


def baseline_failed(name, **fields):
    return CheckRecord(arm="baseline", launch=2, name=name, outcome="failed", **fields)


BY_REFERENCE = tuned("tokens-reference", relation="other-hardware", reference_id="1")
BY_BASELINE = tuned("tokens-greedy", relation="changed-kernels")


@pytest.mark.parametrize(
    ("checks", "excluded_by"),
    [
        ([BY_REFERENCE, tuned("logits-long", "skipped", reason="refused")], None),
        ([BY_REFERENCE, tuned("tokens-long", "skipped", skip=CheckSkip.UNSCORED)], UNCHECKED),
        ([BY_BASELINE, tuned("tokens-long", "skipped", skip=CheckSkip.UNSCORABLE)], UNCHECKED),
        ([BY_BASELINE, baseline_failed("accuracy")], UNCHECKED),
        ([BY_BASELINE, tuned("accuracy"), baseline_failed("accuracy")], None),
        ([BY_BASELINE, baseline_failed("logits-decode-load", concurrency=8)], None),
        ([BY_REFERENCE, baseline_failed("accuracy")], None),
    ],
)
def test_trust_needs_all_output_judged_by_a_sound_scorer(checks, excluded_by):
    cells = (records.cell(arm="tuned"),)
    run = records.run(recipe=records.recipe(TUNED), cells=cells, checks=tuple(checks))
    assert run.cells[0].excluded_by == excluded_by


def answering(meta):
    class Answering(SglangClient):
        def generate(self, body):
            return {"meta_info": meta, "output_ids": []}

    return Answering("", 1)


def test_the_vocabulary_s_last_id_may_come_back_as_0_and_no_other():
    def scored(*ids):
        chosen = [[None, 5, None], *([-3.0, token, None] for token in ids)]
        tops = [None, *[[[-0.1, 0, None]]] * len(ids)]
        client = answering({"input_token_logprobs": chosen, "input_top_logprobs": tops})
        return client.send(Ask("p", [5, 511, 7], first=1, top_k=1)).logprobs

    assert scored(0, 7) == [{0: -0.1, 511: -3.0}, {0: -0.1, 7: -3.0}]
    with pytest.raises(WrongAnswer):
        scored(511, 0)


@pytest.mark.parametrize(
    ("message", "error"),
    [("Aborted", ServerError), ("DFLASH does not support return_logprob yet.", Unsupported)],
)
def test_an_abort_inside_a_200_is_no_wrong_answer(message, error):
    with pytest.raises(error):
        answering({"finish_reason": {"type": "abort", "message": message}}).send(Ask("p", [5], 4))


def test_a_probe_leaves_the_pages_that_sglang_keeps_free():
    server = Server(None, SglangClient("", 1), {"max_total_num_tokens": 1024, "page_size": 64})
    assert [server.can_hold(tokens) for tokens in (895, 896, 1024)] == [True, False, False]


@pytest.fixture
def scored_run(tmp_path, fake_server):
    """Its baseline met a damaged reference, and evidence that was whole, lost and too long."""
    record = records.run(recipe=records.recipe(TUNED, SELF), cells=(), checks=())
    run = Run(RunFolder(tmp_path), record, 0)
    launch = run.add_launch("tuned", [], {})
    for name, length in {"tokens-greedy": 2, "tokens-sampled": 2, "tokens-long": 5000}.items():
        text = Transcript(probe="p", token_ids=[0] * length, prompt_tokens=1, first=1)
        run.keep_evidence(launch, Evidence(name=name, setup=Setup(), transcripts=[text]))
    run.folder.evidence_path(run.record.checks[1]).unlink()
    run.folder.reference_path.write_text("{")
    api, check = (
        SglangClient(fake_server("--resolved-pool-tokens", 4096).url, 30),
        run.recipe.checks.logits,
    )
    server = Server(run.add_launch("baseline", [], {}), api, api.server_info())
    ArmChecks(
        run, server, check, None, probe_prompts(check, SglangClient(api.url, 30).tokenizer)
    ).idle()
    return run


def test_what_cannot_be_scored_does_not_cost_the_baseline_its_load(scored_run):
    whole, lost, long, *own = scored_run.record.checks
    assert {check.outcome for check in (whole, *own)} == {"passed"}
    assert "missing or damaged" in lost.reason and "cannot hold" in long.reason
    assert (lost.is_unjudged, long.is_unjudged, scored_run.record.unscored) == (True, True, [])


def test_a_resumed_run_keeps_the_reference_that_it_has_used(scored_run, tmp_path):
    used, named = kept_reference(scored_run.folder), tmp_path / "named.json"
    write_reference(named, used.model_copy(update={"probes": used.probes * 2}))
    recipe = records.recipe(f"checks.logits.reference={named}")
    scored_run.record = scored_run.record.model_copy(update={"recipe": recipe})
    assert prepare_reference.fn(scored_run, None, records.WEIGHTS).id == used.id


def test_a_server_too_small_for_the_short_probes_is_refused(scored_run, fake_server):
    target = connect(Access(fake_server("--resolved-pool-tokens", 16).url, 30))
    checker = Checker(target, kept_reference(scored_run.folder), scored_run.recipe.checks.logits)
    with pytest.raises(BadInput, match="holds 16 tokens"):
        list(checker.results(()))


@pytest.mark.slow
def test_a_process_exits_while_a_request_hangs():
    script = """
import threading
from k3repro.core.threads import started
sent = threading.Event()
with started([lambda: (sent.set(), threading.Event().wait()), print], 1) as answers:
    sent.wait()
assert answers[1].cancelled()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60, check=False).returncode == 0
