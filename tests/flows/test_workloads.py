"""Every kind of load through the whole flow, into the warehouse."""

import pytest

from k3repro.warehouse.folder import find_run
from k3repro.warehouse.query import query
from tests.support import alive, engine_pids

pytestmark = pytest.mark.slow

SMALL = "input_tokens: 16, output_tokens: 4, warmup_tokens: 0"
# A cell of a few milliseconds would fail the client's gate whenever this machine is busy.
PACED = "server.flags.ttft-s=0.1"


def test_every_kind_of_load(run_flow, toy, home):
    toy.with_name("trace.csv").write_text("time_s,input_tokens,output_tokens\n0,9,2\n0.3,30,5\n")
    record = run_flow(
        toy,
        PACED,
        "workloads.sweep={concurrency: [1, 4], headline: [peak], climb_to: 4, repeats: 2}",
        f"workloads.poisson={{{SMALL}, rate: [20], arrivals_s: 0.5}}",
        f"workloads.replay={{trace: {toy.with_name('trace.csv')}, warmup_tokens: 0}}",
        f"workloads.agent={{{SMALL}, concurrency: 2, turns: 2, turn_tokens: 5, shared_prefix_tokens: 8}}",
        "workloads.mixed={concurrency: 4, mix: [{input_tokens: 8, output_tokens: 2, weight: 3}, {input_tokens: 40, output_tokens: 6}]}",
        f"workloads.search={{{SMALL}, concurrency: [1, 2], search: true, slo: {{ttft_ms: 60000}}}}",
        f"workloads.soak={{{SMALL}, concurrency: 1, requests_per_stream: 4, soak_s: 1}}",
    )
    assert {gate.name for gate in record.gates if gate.outcome == "failed"} <= {"client-headroom"}
    assert not record.error

    def rows(sql):
        return query(home, sql).rows

    assert rows("SELECT concurrency, repeat, scout FROM cells WHERE workload = 'sweep'") == [
        (1, 0, True), (4, 0, True), (4, 1, False), (4, 2, False),
    ]  # fmt: skip
    assert rows(
        "SELECT c.mean = avg(output_tok_s), c.low < c.mean, c.repeats FROM estimates c JOIN cells "
        "USING (workload, concurrency) WHERE peak AND metric = 'output_tok_s' AND NOT cells.scout "
        "GROUP BY c.mean, c.low, c.repeats"
    ) == [(True, True, 2)]
    assert rows(
        "SELECT concurrency, rate, count(scheduled_s), bool_and(sent_s >= scheduled_s - 0.002) "
        "FROM requests WHERE workload = 'poisson' GROUP BY ALL"
    ) == [(None, 20, 10, True)]
    lengths = "SELECT input_tokens, output_tokens, {} FROM requests WHERE workload = '{}' GROUP BY ALL ORDER BY 1"
    assert rows(lengths.format("scheduled_s", "replay")) == [(9, 2, 0), (30, 5, 0.3)]
    assert rows(lengths.format("count(*)", "agent")) == [(16, 4, 4), (25, 4, 4)]
    assert rows(lengths.format("count(*)", "mixed")) == [(8, 2, 6), (40, 6, 2)]
    assert rows("SELECT DISTINCT input_tokens FROM cells WHERE workload IN ('mixed', 'agent')") == [
        (None,)
    ]
    assert rows("SELECT DISTINCT concurrency FROM estimates WHERE most_within_slo") == [(2,)]
    assert rows("SELECT count(*) > 1, sum(duration_s) >= 1 FROM cells WHERE workload = 'soak'") == [
        (True, True)
    ]
    assert rows("SELECT bool_and(memory_gib > 0), count(power_w) FROM telemetry") == [(True, 0)]
    assert find_run(home, "latest").read() == record


def test_a_budget_ends_a_cell_that_would_overrun_it_and_keeps_the_rest(run_flow, toy, monkeypatch):
    monkeypatch.setattr("k3repro.analysis.forecast._CLOSING_S", 86_400 - 15)
    toy.with_name("hold").touch()
    record = run_flow(
        toy,
        PACED,
        "budget=24h",
        "workloads.stuck={input_tokens: 30, output_tokens: 4, concurrency: 1}",
        "server.flags.hold-input-tokens=30",
    )
    assert [cell.key.workload for cell in record.cells] == ["sweep"]
    assert [(cell.key.workload, cell.reason) for cell in record.skipped_cells] == [
        ("stuck", "the budget of 24h had no room")
    ]
    assert (record.finished, toy.with_name("hold.reached").exists()) == (True, True)
    assert alive(engine_pids(toy.parent)) == []


def test_a_climb_ends_where_the_vocabulary_does(run_flow, toy):
    sweep = "{concurrency: [1, 8], headline: [peak], requests_per_stream: 100, output_tokens: 2}"
    record = run_flow(toy, f"workloads.sweep={sweep}", "server.flags.ttft-s=0.02")
    (skipped,) = record.skipped_cells
    assert skipped.key.concurrency > 8 and "only 900 tokens" in skipped.reason
    assert record.error is None
