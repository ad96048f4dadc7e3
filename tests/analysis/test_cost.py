import json
import statistics

import pytest
from click.testing import CliRunner

from k3repro.analysis.cost.offers import CostTarget
from k3repro.analysis.cost.pricing import costs
from k3repro.analysis.cost.tables import cost_notes
from k3repro.cli.main import cli
from k3repro.core.cell_records import PowerMetrics
from k3repro.core.errors import BadInput
from k3repro.core.reasons import IMPORTED
from k3repro.core.records import MachineRecord
from k3repro.environments.loading.price_lists import comparable_prices, load_prices
from k3repro.tasks.store.refresh import refresh_warehouse
from k3repro.warehouse.query import query
from tests.doubles import records
from tests.doubles.k3_runs import store
from tests.doubles.short_runs import short_run, with_cells
from tests.project.examples import example

OWNED = """\
currency: eur
date: 2026-08-01
source: our books
utilisation: 0.5
per_gpu_hour: {b300: 5}
owned:
  MI355X: {purchase_per_gpu: 35040, lifetime_years: 4, gpu_power_w: 1400, other_power_w: 600,
           electricity_per_kwh: 0.2, pue: 1.25}
engineering:
  mi355x: {hours: 876, per_hour: 100, over_gpus: 40, over_years: 1}
"""


def cost(*arguments):
    return CliRunner().invoke(cli, ["cost", *arguments], catch_exceptions=False)


def rows(*arguments):
    return json.loads(cost(*arguments, "--json").stdout)


def saved(home, text, name="ours", encoding="utf-8"):
    (home / "prices").mkdir(parents=True, exist_ok=True)
    (home / "prices" / f"{name}.yaml").write_bytes(text.encode(encoding))


def priced(home, *runs, **options):
    return costs(runs, [], comparable_prices(home), **options)


def test_with_no_runs_it_prices_the_published_figures(home):
    found = {row["accelerator"]: row for row in rows()}
    per_dollar = {name: round(row["tok_s_per_price"], 1) for name, row in found.items()}
    assert per_dollar == {"MI355X": 47.6, "B300": 32.7, "B200": 7.3}
    assert round(found["B300"]["break_even"], 2) == 4.12
    assert found["MI355X"]["per_million_tokens"] == pytest.approx(20 / (952 * 3600) * 1e6)
    assert {row["origin"] for row in found.values()} == {"published"}
    assert "Published by wafer, not measured" in cost().stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "--price MI355X=2.18 --price B300=5.22 --currency eur",
        "--price mi355x=2.18EUR --price B300=5.22eur",
        "--prices example-eur",
    ],
)
def test_euros_leave_out_what_has_only_dollars(arguments):
    assert [round(row["tok_s_per_price"], 1) for row in rows(*arguments.split())] == [54.6, 37.5]
    assert "B200 is left out: it has no price in EUR" in cost(*arguments.split()).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--price MI355X=2.18EUR --price B300=6", "one currency"),
        ("--price MI355X=2.18EUR --currency USD", "one currency"),
        ("--currency JPY", "no price is in JPY"),
        ("--currency euros", "three letters"),
        ("--price MI355X=0", "write it as"),
        ("--prices waffer", 'did you mean "wafer"'),
        ("--against B30", 'did you mean "B300"'),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(BadInput, match=message):
        cost(*arguments.split())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pue", "pie", r'ours.yaml:8: unknown key "pie"'),
        ("b300: 5", "b300: -5", "ours.yaml:5"),
        ("b300: 5", "mi355x: 5", "priced twice"),
        ("mi355x: {hours", "mi350x: {hours", "no price of mi350x"),
        ("source: our books\n", "", 'lacks the key "source"'),
    ],
)
def test_a_bad_file_stops_cost_but_not_a_plan(home, old, new, message):
    saved(home, OWNED.replace(old, new))
    with pytest.raises(BadInput, match=message):
        cost()
    assert load_prices()["MI355X"].per_gpu_hour == 2.5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_owned_hardware_with_assumed_and_measured_power(home, encoding):
    saved(home, OWNED.replace("\n", "\r\n"), encoding=encoding)
    assert load_prices()["MI355X"].per_gpu_hour == pytest.approx(1 + 2 * 0.25)
    measured = with_cells(short_run(), power=PowerMetrics(power_w=8 * 1000))
    for run, hourly in ((short_run(), 1.5), (measured, 1.4)):
        best = priced(home, run).rows[0]
        assert best.per_gpu_hour == pytest.approx(hourly)
        assert best.tok_s_per_price == pytest.approx(best.output_tok_s * 0.5 / 8 / (hourly + 0.25))


def test_at_its_break_even_price_a_system_ties(home):
    saved(home, OWNED)
    price = next(r["break_even"] for r in rows("--against", "b300") if r["accelerator"] == "MI355X")
    first, second = rows("--price", f"MI355X={price:.9f}")
    assert first["tok_s_per_price"] == pytest.approx(second["tok_s_per_price"])


def test_a_scout_s_choice_that_its_repeats_refute_is_not_priced(home):
    run = short_run(speed=lambda key: 3 if key.is_scout and key.concurrency == 8 else 1)
    best = next(row for row in priced(home, run).rows if row.arm == "tuned")
    cells = [c for c in run.cells if (c.key.arm, c.key.concurrency) == ("tuned", 64)]
    repeats = [cell.metrics.output_tok_s for cell in cells if not cell.key.is_scout]
    assert (best.concurrency, best.peak) == (64, True)
    assert best.output_tok_s == statistics.fmean(repeats)
    assert best.per_million_tokens_low < best.per_million_tokens < best.per_million_tokens_high


def test_an_slo_takes_a_measured_load_and_says_if_it_was_only_scouted(home):
    found = priced(home, short_run(), target=CostTarget(stream_tok_s=20, ttft_ms=1000))
    tuned = next(row for row in found.rows if row.arm == "tuned")
    assert (tuned.concurrency, tuned.scout, tuned.tok_s_per_price_low) == (8, True, None)
    assert "only scouted" in " ".join(cost_notes(found))
    impossible = priced(home, short_run(), target=CostTarget(ttft_ms=1))
    assert not impossible.rows
    assert "No measured load of tuned/sweep" in " ".join(impossible.left_out)


@pytest.mark.parametrize("change", ["prompts=text", "output_tokens=300", "sampling.temperature=1"])
def test_unlike_workloads_are_ranked_apart(home, change):
    assert len(priced(home, short_run(), short_run("b300")).rankings) == 1
    other = short_run("b300", f"workloads.sweep.{change}")
    rankings = priced(home, short_run(), other).rankings
    assert [{row.accelerator for row in one} for one in rankings] == [{"MI355X"}, {"B300"}]


def test_what_has_no_cost_gets_a_line(home):
    endpoint = short_run().model_copy(update={"machine": MachineRecord(accelerator="MI355X")})
    found = priced(home, records.run(), endpoint, with_cells(short_run(), excluded_by="a gate"))
    assert not found.rows
    for line, text in zip(found.left_out, ("on a CPU", "how many GPUs", "no trusted"), strict=True):
        assert text in line


def test_imported_runs_count_only_when_asked(home):
    run = with_cells(short_run(), excluded_by=IMPORTED).model_copy(update={"origin": "imported"})
    store(home, run)
    assert {row["origin"] for row in rows()} == {"published"}
    assert {row["origin"] for row in rows("--imported")} == {"published", "imported"}
    with pytest.raises(BadInput, match="--imported"):
        cost("latest")


def test_sql_gives_the_numbers_of_the_command(home):
    store(home, short_run(day=-1, speed=lambda key: 2))
    store(home, with_cells(short_run(), power=PowerMetrics(power_w=9000)))
    store(home, short_run("b300"))
    refresh_warehouse(home)
    saved(home, OWNED)
    slo = {"max_ttft_ms": "1000", "min_stream_tok_s": "20"}
    for arguments, given in (
        ("", {}),
        ("--prices wafer", {"price_list": "wafer"}),
        ("--ttft-ms 1000 --stream-tok-s 20", slo),
    ):
        printed = [row for row in rows(*arguments.split()) if row["origin"] == "measured"]
        selected = query(home, "cost_at_slo", given).as_dicts()
        assert len(selected) == 4
        for one, other in zip(printed, selected, strict=True):
            del other["hardware"]
            assert {name: one[name] for name in other} == pytest.approx(other)


def test_the_manual_s_price_file_loads(home):
    saved(home, example("yaml", "currency: EUR"))
    assert {row["utilisation"] for row in rows()} == {0.6}
    assert {row["utilisation"] for row in rows("--utilisation", "50%")} == {0.5}


def test_an_endpoint_is_priced_by_its_stated_gpus_or_by_its_tokens(home):
    def endpoint(name, *overrides, seed):
        run = short_run("mi355x", "server.endpoint=http://127.0.0.1:1", *overrides, seed=seed)
        counts = {"input_tokens_total": 1024, "output_tokens_total": 400}
        cells = [
            c.model_copy(update={"metrics": c.metrics.model_copy(update=counts)}) for c in run.cells
        ]
        machine = MachineRecord(accelerator=name)
        store(home, run.model_copy(update={"machine": machine, "cells": tuple(cells)}))

    endpoint("MI355X", "server.gpus=8", seed=1)
    endpoint("Acme", seed=2)
    saved(
        home,
        "currency: USD\ndate: null\nsource: x\nper_million_tokens: {acme: {input: 1, output: 2}}",
    )
    refresh_warehouse(home)
    printed = [row for row in rows() if (row["origin"], row["arm"]) == ("measured", "tuned")]
    hosted, own = printed
    assert hosted["per_million_tokens"] == pytest.approx(2 + 1024 / 400) and own["gpus_are_stated"]
    assert hosted["per_gpu_hour"] is None
    assert own["break_even"] == pytest.approx(2.5 * 4.56 / own["per_million_tokens"])
    selected = [row for row in query(home, "cost_at_slo").as_dicts() if row["arm"] == "tuned"]
    for one, other in zip(printed, selected, strict=True):
        del other["hardware"]
        assert {name: one[name] for name in other} == pytest.approx(other)
