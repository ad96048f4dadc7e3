"""A peak that was not reached, and an interval from too few repeats, wherever they are shown."""

import functools
import json

import pytest

from k3repro.analysis.compare import compare
from k3repro.analysis.summary import as_markdown, summarise
from k3repro.analysis.verdicts.judging import verdicts
from k3repro.analysis.verdicts.publications import shipped_publications
from k3repro.analysis.verdicts.tables import measured
from k3repro.core.estimates import points
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse.query import query
from tests.doubles.k3_runs import k3_run, store
from tests.doubles.simulated import simulated_run, workload_recipe
from tests.support import k3repro

ONE_SWEEP = [
    f"workloads.{name}=null" for name in ("sweep-text", "sampled", "prefill", "prefill-32k")
]


@functools.cache
def rising(*arms, times=1.0):
    """These arms gain 20% at the 80 streams that the pools hold, to `times` Wafer's peak."""

    def speed(key):
        return 1 if key.arm not in arms else times * (1 if key.concurrency == 80 else 1 / 1.2)

    return k3_run("mi355x", *ONE_SWEEP, speed=speed, decline=0, noise=0.002)


def verdict(run, claim):
    return next(one for one in verdicts([run], shipped_publications()) if one.claim == claim)


@pytest.mark.parametrize(
    ("arms", "times", "claim", "finding", "bound"),
    [
        (["tuned"], 0.7, "mi355x-peak", "inconclusive", "lower"),
        (["tuned"], 1, "mi355x-per-dollar", "inconclusive", "lower"),
        (["tuned"], 1.3, "mi355x-peak", "higher", "lower"),
        (["tuned"], 1.3, "speculation-peak", "higher", "lower"),
        (["tuned"], 0.7, "speculation-peak", "inconclusive", "lower"),
        (["tuned"], 1, "peak-concurrency-speculative", "higher", "lower"),
        (["tuned"], 1.2, "mi355x-single-stream", "reproduced", None),
        (["baseline"], 1.3, "speculation-peak", "lower", "upper"),
        (["baseline"], 1, "speculation-peak", "inconclusive", "upper"),
        (["baseline"], 0.7, "speculation-peak", "inconclusive", "upper"),
        (["baseline"], 1, "mi355x-peak", "reproduced", None),
        (["tuned", "baseline"], 1, "speculation-peak", "inconclusive", "unknown"),
    ],
)
def test_a_bound_decides_only_on_its_own_side(arms, times, claim, finding, bound):
    found = verdict(rising(*arms, times=times), claim)
    assert (found.verdict, found.bound) == (finding, bound)
    assert measured(found).startswith({"lower": "≥", "upper": "≤", "unknown": "?"}.get(bound, ""))
    assert (found.high is None) == (bound in ("lower", "unknown"))


def test_a_sweep_without_scouts_that_still_rises_is_a_lower_bound_too():
    found = verdict(k3_run("mi355x-ablation"), "mi355x-peak")
    assert (found.verdict, found.bound) == ("inconclusive", "lower")


def test_the_summary_and_a_comparison_say_so(home):
    run = rising("tuned")
    text = as_markdown(summarise(run, home / "runs" / run.run_id))
    assert "c=80 (peak, a lower bound)" in text and text.count("(peak)") == 1
    said = "tuned/sweep did not reach its peak"
    assert said in text and any(said in line for line in compare(run, rising()).warnings)


@pytest.mark.slow
def test_the_views_the_costs_and_the_report_say_so_with_the_same_intervals(home, tmp_path):
    run = rising("tuned")
    store(home, run)
    refresh_warehouse(home)
    peaks = {p.key.arm: p.estimate("output_tok_s") for p in points(run) if p.is_peak}
    expected = {(arm, arm == "tuned", one.low, one.high) for arm, one in peaks.items()}
    for sql in (
        "SELECT arm, lower_bound, low, high FROM estimates WHERE peak AND metric = 'output_tok_s'",
        "SELECT arm, lower_bound, output_tok_s_low, output_tok_s_high FROM loads WHERE peak",
        "SELECT arm, lower_bound, output_tok_s_low, output_tok_s_high FROM best_by_hardware()",
    ):
        assert set(query(home, sql).rows) == expected
    assert query(home, "SELECT bound FROM verdicts WHERE claim = 'mi355x-peak'").rows == [
        ("lower",)
    ]
    gains = "SELECT bound FROM fix_gains() WHERE load = 'peak' AND metric = 'output_tok_s'"
    assert query(home, gains).rows == [("lower",)]

    columns = ["lower_bound", "break_even_bound", "tok_s_per_price_low", "per_million_tokens_high"]
    rows = [row for row in json.loads(k3repro("cost", "--json").stdout) if row["run_id"]]
    printed = [tuple(row[name] for name in columns) for row in rows]
    assert [row[:2] for row in printed] == [(True, None), (False, "upper")]
    in_sql = query(home, f"SELECT {', '.join(columns)} FROM cost_at_slo()").rows
    assert in_sql == [pytest.approx(row) for row in printed]

    assert "≤" in k3repro("cost").stdout
    assert k3repro("report", "-o", tmp_path / "r.html").returncode == 0
    page = (tmp_path / "r.html").read_text()
    assert "c=80, peak, a lower bound" in page and "a lower bound on the peak" in page


def test_two_repeats_that_differ_give_no_impossible_bound_and_a_note(home):
    def measure(key):
        first = key.repeat == 1
        return {"output_tok_s": 4.0 if first else 6.5, "slo_attainment": 0.8 if first else 1.0}

    run = simulated_run(workload_recipe("{repeats: 2}"), measure)
    share = points(run)[0].estimate("slo_attainment")
    assert (share.low, share.high) == (0, 1)
    text = as_markdown(summarise(run, home / "runs" / run.run_id))
    assert "5.25 (0 to 21.1)" in text and "too few repeats (2)" in text
    store(home, run)
    refresh_warehouse(home)
    assert query(home, "SELECT min(low) FROM estimates").rows == [(0,)]
