"""How the pipeline probes, applies and proves fixes: the real plugin, with scripted fixes."""

import pytest

from k3repro.analysis.summary import summarise
from k3repro.core.errors import InfrastructureError
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query

pytestmark = pytest.mark.slow

PAD = "mla-head-pad: {flags: {prefill-attention-backend: aiter}}"


@pytest.fixture
def run_arms(run_flow, toy, scripted_fixes):
    common = (
        f"server.env.FAKE_REACHED={toy.with_name('renormalised')}",
        "server.flags={tp-size: 2, speculative-algorithm: DSPARK}",
        "arms.baseline=null",
    )

    def run(**arms):
        return run_flow(toy, *common, *(f"arms.{name}={{{keys}}}" for name, keys in arms.items()))

    return run


def arm(renorm="needed", pad=None, more=""):
    fixes = f"top-k-renorm: {{}}, {PAD}" if pad else "top-k-renorm: {}"
    env = f"FAKE_TOP_K_RENORM: {renorm}, FAKE_MLA_HEAD_PAD: {pad or 'needed'}"
    return f"fixes: {{{fixes}}}, env: {{{env}}}, {more}"


def states(record):
    return {(fix.arm, fix.name): fix.state for fix in record.fixes}


def test_every_rank_reports_each_fix_and_its_calls(run_arms, home):
    record = run_arms(day0=arm(pad="needed"), current=arm("upstream", "upstream"))
    assert record.status == "valid"
    assert query(home, "SELECT arm, name, state, calls FROM fixes ORDER BY ALL").rows == [
        ("current", "mla-head-pad", "upstream", None),
        ("current", "top-k-renorm", "upstream", None),
        ("day0", "mla-head-pad", "applied", 2),
        ("day0", "top-k-renorm", "applied", 2),
    ]
    assert record.fixes[0].rank_calls == (1, 1)  # The self-test's hundred calls are not among them.
    assert {len(fix.hash) for fix in record.fixes} == {64}
    assert record.fixes[1].kernel.startswith("mla_pfl_bf16_a16w16")
    assert all("aiter" in launch.command for launch in record.launches)
    assert record.identity.parts["fix_states"]["day0/top-k-renorm"] == "needed"


def test_a_needed_fix_that_fails_or_misses_a_rank_stops_its_arm(run_arms):
    causes = {
        "unknown": "this is not the code that it mends",
        "wrong": "its answer is wrong",
        "crash": "SIGABRT",
        "late": "failed in a scheduler: Refusal: it differs here",
        "missing": "loaded in 1 of the 2 schedulers",
    }
    record = run_arms(
        unknown=arm("unknown-code"),
        wrong=arm("wrong"),
        crash=arm("segfault"),
        late=arm("fails-in-server"),
        missing=arm(more="flags: {fault: [rank-1-has-no-plugin, never-ready]}"),
        fine=arm(),
    )
    assert record.status == "failed"
    for launch in record.launches[:-1]:
        assert causes[launch.arm] in launch.error
        assert states(record)[launch.arm, "top-k-renorm"] == "failed"
    assert [(cell.key.arm, cell.trusted) for cell in record.cells] == [("fine", True)]


def test_with_no_arm_left_the_weights_are_never_fetched(run_arms, home):
    with pytest.raises(InfrastructureError, match="no arm can run: fix top-k-renorm failed"):
        run_arms(tuned=arm("wrong"))
    assert find_run(home, "latest").read().weights is None


def test_without_the_padding_the_arm_goes_on_and_says_so(run_arms, home):
    record = run_arms(tuned=arm(pad="unknown-code"))
    assert record.status == "valid"
    assert states(record)["tuned", "mla-head-pad"] == "failed"
    assert "--prefill-attention-backend" not in record.launches[0].command
    assert any("without prefill-attention-backend" in n for n in summarise(record, home).notes)
    assert "in probe" in record.probes[1].traceback


def test_an_arm_that_would_repeat_another_without_its_fix_is_not_launched(run_arms):
    refused = "env: {FAKE_MLA_HEAD_PAD: unknown-code}"
    record = run_arms(padded=f"fixes: {{{PAD}}}, {refused}", plain=refused)
    assert "would only repeat arm plain" in record.error
    assert [cell.key.arm for cell in record.cells] == ["plain"]


def test_a_probe_that_failed_once_does_not_block_a_resume(run_arms, run_flow, tmp_path):
    (tmp_path / "outage").touch()
    first = run_arms(tuned=arm(f"{tmp_path / 'outage'}", "needed"), plain="")
    assert states(first) == {("tuned", "top-k-renorm"): "failed"}
    (tmp_path / "outage").unlink()
    record = run_flow(None, resume=first.run_id)
    assert (record.status, [cell.key.arm for cell in record.cells]) == ("valid", ["plain", "tuned"])


def test_an_applied_fix_that_never_ran_fails_a_gate(run_arms):
    record = run_arms(tuned=arm("idle"))
    assert record.status == "quarantined"
    assert [cell.excluded_by for cell in record.cells] == ["gate fixes-ran failed"]


def test_the_unfixed_crash_as_an_expected_failure(run_arms, home):
    crashing = "flags: {fault: renorm-crash}, expect_failure: top_k_renorm_prob"
    record = run_arms(unfixed=crashing, fixed=arm())
    assert (record.status, record.error) == ("valid", None)
    assert (record.checks[0].name, record.checks[0].outcome) == ("expected-failure", "passed")
    assert "NameError" in find_run(home, "latest").server_log(record.launches[0]).read_text()
    assert {cell.key.arm for cell in record.cells} == {"fixed"}


def test_a_failure_that_does_not_come_or_is_another(run_arms):
    record = run_arms(
        lives="expect_failure: top_k_renorm_prob",
        other="flags: {fault: crash-at-load}, expect_failure: top_k_renorm_prob",
    )
    assert record.status == "failed"
    assert "arm other: " in record.error
    expected = [(c.arm, c.outcome) for c in record.checks if c.name == "expected-failure"]
    assert expected == [("lives", "failed")]
