"""Text that is very long, or oddly written.

Nothing is timed here: `benchmarks/long_text.py` does that.
"""

import pytest

from k3repro.analysis.bundles.scrubbing import Scrubber
from k3repro.core.errors import BadInput
from k3repro.environments.loading.loader import load_recipe
from k3repro.environments.loading.price_lists import read_prices
from k3repro.inputs.passages import parse_passages
from k3repro.inputs.traces import read_trace

HEADER = "input_tokens,output_tokens\n"


@pytest.mark.parametrize("unit", ["a-", "--a", "a+", "name=", "a:", "://a", "'a':'", "token:"])
def test_a_long_value_is_read_and_scrubbed(unit):
    value = "x " + unit * (120_000 // len(unit))
    assert load_recipe("cpu-smoke", [f'server.env.LONG="{value}"']).server.env["LONG"][:2] == "x "
    assert Scrubber([value]).text(value)[:2] == "x "


def test_each_of_many_hosts_is_scrubbed():
    hosts = [f"node-{n}" for n in range(5000)]
    scrubber = Scrubber(f"host={host}" for host in hosts)
    assert scrubber.text(" ".join([*hosts, "node-5000x"])) == "[name] " * 5000 + "node-5000x"


def test_aliases_cannot_multiply_a_long_value(tmp_path):
    path = tmp_path / "r.yaml"
    path.write_text(f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 5000}]")
    with pytest.raises(BadInput, match="characters, with its aliases"):
        load_recipe(str(path))


@pytest.mark.parametrize("blank", ["\n", " , \r\n"])
def test_blank_lines_are_passed_and_counted(blank, tmp_path):
    path, lines = tmp_path / "t.csv", 30_000_000 // len(blank)
    path.write_text(f"{HEADER}5,6\n{blank * lines}7,none\n")
    with pytest.raises(BadInput, match=rf"t\.csv:{lines + 3}: output_tokens"):
        read_trace(path)


def test_blank_lines_within_a_cell_stay(tmp_path):
    data = b'text\n\n"one\n\n,\ntwo"\n\n\nthree'
    assert parse_passages(tmp_path / "c.csv", data) == ["one\n\n,\ntwo", "three"]


@pytest.mark.slow
def test_rows_that_hold_nothing_have_a_limit(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(HEADER + '""\n' * 400_000)
    with pytest.raises(BadInput, match="more than the limit"):
        read_trace(path)


@pytest.mark.parametrize("date", ["1.8.2026", "8/1/2026", "1 Aug 2026", "20260801", "2026-13-01"])
def test_a_date_s_form_is_shown(date, tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text(f"currency: EUR\ndate: {date}\nsource: x\nper_gpu_hour: {{B300: 5}}")
    with pytest.raises(BadInput) as refusal:
        read_prices(path)
    said = str(refusal.value).replace('"', "")
    assert (
        said == f"{path}:2: date: expected a date as year-month-day, such as 2026-08-01, got {date}"
    )
