"""A run outlives its server's crashes, and a resume makes the checks that are outstanding."""

import pytest

from k3repro.analysis.report.contents import compose
from k3repro.analysis.report.subject import Subject
from k3repro.analysis.summary import as_markdown, summarise
from k3repro.core.reasons import OUTSTANDING, CellSkip
from k3repro.environments.loading.price_lists import DEFAULT, price_lists
from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from tests.doubles.pupil import write_sums
from tests.support import alive, engine_pids, k3repro

pytestmark = pytest.mark.slow

KERNEL_FAULT = "crash-with: 'RuntimeError: CUDA error: unspecified launch failure'"
# Slow enough for all of a cell's streams to be in flight together.
SWEEP = ("workloads.sweep.concurrency=[1, 2, 8]", "server.flags.ttft-s=0.1")


@pytest.fixture
def sums(toy):
    dataset = write_sums(toy.parent, 35)
    return f"checks.accuracy={{dataset: {dataset}, questions: 30, floor: 0.9}}"


def lives(toy, count):
    path = toy.with_name("lives")
    path.write_bytes(b"x" * count)
    return f"server.flags.crash-file={path}"


def loads(cells):
    return [(cell.key.workload, cell.key.concurrency) for cell in cells]


def verifies(toy):
    bundle = toy.with_name("run.zip")
    assert k3repro("export", "latest", "-o", bundle).returncode == 0
    done = k3repro("verify", bundle)
    assert done.returncode == 0, done.stdout + done.stderr
    return True


def test_a_server_that_dies_at_its_top_level_loses_only_that(run_flow, toy, home, sums):
    record = run_flow(
        toy,
        *SWEEP,
        sums,
        "workloads.sweep={headline: [peak], repeats: 2}",
        "workloads.other={input_tokens: 20, output_tokens: 8, concurrency: [1]}",
        f"server.flags={{crash-streams: 8, {KERNEL_FAULT}}}",
    )
    assert (record.status, record.error) == ("valid", None)
    assert all(cell.trusted for cell in record.cells)
    assert loads(record.skipped_cells) == [("sweep", 8)]
    assert "twice in sweep c=8" in record.skipped_cells[0].reason
    crashes = "SELECT launch, kind, concurrency, out_of_memory FROM crashes ORDER BY 1"
    assert query(home, crashes).rows == [(1, "died", 8, False), (2, "died", 8, False)]
    # All 30 questions at once would have killed it too.
    late = [check for check in record.checks if check.name == "accuracy" or check.concurrency]
    assert [(check.launch, check.outcome) for check in late] == [(1, "passed")] * 3
    # Everything else was measured before the second attempt, the peak's repeats included.
    assert len(record.launches) == 2
    assert [c.key.repeat for c in record.cells if c.key.concurrency == 2] == [0, 1, 2]

    summary = as_markdown(summarise(record, find_run(home, "latest").path))
    assert "valid, after 2 server crashes" in summary.partition("\n")[0]
    said = "died in sweep c=8, in launch 2: the server exited with status 1: RuntimeError: CUDA"
    assert said in summary
    report = compose(Subject([record], [], price_lists(home)[DEFAULT]))
    assert "2 server crashes" in report.runs[0] and said in str(report.sections)
    assert verifies(toy)
    assert alive(engine_pids(toy.parent)) == []


def test_want_of_memory_also_costs_the_heavier_loads_and_no_others(run_flow, toy):
    shapes = {"in900": 900, "in950": 950, "in20": 20}
    record = run_flow(
        toy,
        *(
            f"workloads.{name}={{input_tokens: {tokens}, output_tokens: 4, concurrency: 1}}"
            for name, tokens in shapes.items()
        ),
        "server.flags.crash-input-tokens=900",
    )
    assert record.status == "valid"
    assert [(cell.key.workload, cell.trusted) for cell in record.cells] == [
        ("sweep", True),
        ("in20", True),
    ]
    assert loads(record.skipped_cells) == [("in900", 1), ("in950", 1)]
    assert [(crash.alone, crash.out_of_memory) for crash in record.crashes] == [(True, True)] * 2
    for part in ("HIP out of memory", "mem-fraction-static", "one request of 900 in and 4 out"):
        assert part in record.launches[0].error


def test_an_arm_that_loses_every_cell_fails_the_run_for_good(run_flow, toy):
    record = run_flow(toy, "arms.tuned.flags.crash-input-tokens=16")
    assert (record.status, record.resumable) == ("failed", False)
    assert "arm tuned has no cell" in record.error and "mem-fraction-static" in record.error
    assert [(cell.key.arm, cell.trusted) for cell in record.cells] == [("baseline", True)]


def test_an_arm_that_had_one_try_can_be_resumed(run_flow, toy):
    crash = ("server.flags.crash-input-tokens=16", lives(toy, 1))
    stopped = run_flow(toy, *crash, "server.relaunches=0")
    assert (stopped.status, stopped.cells, stopped.skipped_cells) == ("failed", (), ())
    record = run_flow(None, resume="latest")
    assert (record.status, [cell.trusted for cell in record.cells]) == ("valid", [True])


def test_one_crash_costs_no_cell_and_the_top_level_is_checked_under_its_own_load(run_flow, toy):
    record = run_flow(
        toy,
        *SWEEP,
        "workloads.sweep.headline=[2]",
        "server.flags={crash-streams: 8, crowd: 5}",
        lives(toy, 1),
        "arms.crowded.flags.fault=wrong-in-a-crowd",
    )
    assert [launch.arm for launch in record.launches] == ["crowded", "crowded", "baseline"]
    assert (record.status, record.skipped_cells) == ("quarantined", ())
    assert {(cell.key.arm, cell.trusted) for cell in record.cells} == {
        ("crowded", False),
        ("baseline", True),
    }
    loaded = [check for check in record.checks if check.name == "logits-decode-load"]
    assert [(check.launch, check.concurrency, check.outcome) for check in loaded] == [
        (1, 2, "passed"),
        (2, 8, "failed"),
        (3, 8, "passed"),
    ]


def test_output_under_both_loads_is_scored_and_the_reference_s_own_noise_is_no_limit(run_flow, toy):
    record = run_flow(
        toy,
        *SWEEP,
        "workloads.sweep.headline=[2]",
        "checks.logits={reference: baseline, probes: 2, decode_tokens: 64, sampled_tokens: 0}",
        "server.flags.dtype=bfloat16",
        "arms.tuned.flags={speculative-algorithm: NGRAM, fault: refuses-logprobs}",
    )
    assert record.status == "valid" and all(cell.trusted for cell in record.cells)
    assert {c.name: (c.concurrency, c.outcome) for c in record.checks if c.concurrency} == {
        "tokens-greedy-c2-load": (2, "passed"),
        "tokens-greedy-load": (8, "passed"),
        "logits-prefill-load": (8, "passed"),
        "logits-decode-load": (8, "passed"),
    }
    assert {check.limits_from for check in record.checks if check.arm == "baseline"} == {"ceiling"}
    assert verifies(toy)


def test_long_checks_that_kill_it_fail_and_spare_the_short_cells(run_flow, toy):
    record = run_flow(
        toy,
        "checks.logits={reference: baseline, probes: 1, decode_tokens: 4, long_tokens: 3000}",
        "checks.retrieval={context_tokens: 2500}",
        "workloads.long={input_tokens: 20000, output_tokens: 1, concurrency: [1]}",
        "server.flags.crash-check-tokens=2000",
    )
    assert [crash.check for crash in record.crashes] == ["logits-long"] * 2 + ["retrieval"] * 2
    assert {c.name for c in record.checks if c.outcome == "failed"} == {"logits-long", "retrieval"}
    assert (record.status, loads(record.skipped_cells)) == ("quarantined", [("long", 1)])
    assert [(cell.key.workload, cell.trusted) for cell in record.cells] == [("sweep", True)]
    assert verifies(toy)


def test_questions_that_kill_it_are_asked_again_fewer_at_once(run_flow, toy, sums):
    record = run_flow(toy, sums, "server.flags.crash-streams=9")
    assert (record.status, [crash.check for crash in record.crashes]) == ("valid", ["accuracy"])
    assert [(cell.launch, cell.trusted) for cell in record.cells] == [(1, True)]
    assert [check.launch for check in record.checks if check.name == "accuracy"] == [2]


def test_a_resume_asks_the_questions_that_a_wrong_server_died_of(run_flow, toy, sums):
    fault = "server.flags={fault: wrong-answers, crash-streams: 9}"
    hold_off = "workloads.sweep.concurrency=[1]", "server.relaunches=0"
    stopped = run_flow(toy, sums, fault, lives(toy, 1), *hold_off)
    assert (stopped.status, stopped.crashes[0].check) == ("failed", "accuracy")
    assert [cell.excluded_by for cell in stopped.cells] == [OUTSTANDING]

    record = run_flow(None, resume="latest")
    assert record.status == "quarantined"
    assert [(cell.launch, cell.excluded_by) for cell in record.cells] == [
        (1, "check accuracy failed")
    ]


def test_a_resume_drops_a_level_and_checks_the_earlier_cells_under_load(run_flow, toy):
    stopped = run_flow(
        toy,
        *SWEEP,
        "workloads.other={input_tokens: 20, output_tokens: 8, concurrency: [1]}",
        "server={relaunches: 0, flags: {fault: wrong-in-a-crowd, crash-streams: 8}}",
    )
    assert [cell.excluded_by for cell in stopped.cells] == [OUTSTANDING] * 2

    fewer = ("workloads.sweep.concurrency=[1, 2]", "workloads.other=null")
    record = run_flow(None, *fewer, resume="latest")
    assert (record.status, record.identity) == ("quarantined", stopped.identity)
    assert not any(cell.trusted for cell in record.cells)
    assert loads(record.skipped_cells) == [("sweep", 8), ("other", 1)]
    assert {cell.kind for cell in record.skipped_cells} == {CellSkip.DROPPED}
    assert {check.launch for check in record.checks if check.concurrency} == {2}
    assert verifies(toy)
