"""Cells that are validated together get what each would get alone, from fewer validations."""

import shutil
from dataclasses import replace

import pytest

from k3repro.core.cell_records import ClientUsage
from k3repro.expectations import runner
from k3repro.expectations.frames import cell_subject
from tests.doubles.records import cell, recipe, request


def subject(repeat, indices=(0, 1), lag_ms=1, allowed_lag_ms=10):
    requests = [request(index) for index in indices]
    record = cell(requests, repeat=repeat).model_copy(
        update={"client": ClientUsage(0.1, lag_ms, 99)}
    )
    made = cell_subject(record, recipe().workloads["sweep"], requests)
    return replace(made, parameters=made.parameters | {"allowed_lag_ms": allowed_lag_ms})


def outcomes(tmp_path, suite, subjects):
    shutil.copy(runner.SUITES / f"{suite}.json", tmp_path)
    gates = runner.run_gates(subjects, tmp_path)
    assert gates == [gate for one in subjects for gate in runner.run_gates([one], tmp_path)]
    return [gate.outcome for gate in gates]


def test_one_cell_s_extra_request_does_not_make_up_for_another_s_lack(tmp_path):
    subjects = [subject(1, [0]), subject(2), subject(3, [0, 1, 2]), subject(4)]
    assert outcomes(tmp_path, "completeness", subjects) == ["failed", "passed"] * 2


def test_a_request_is_a_duplicate_only_within_its_cell(tmp_path):
    subjects = [subject(1), subject(2, [1, 1]), subject(3)]
    assert outcomes(tmp_path, "completeness", subjects) == ["passed", "failed", "passed"]


def test_each_cell_is_held_to_its_own_ceiling(tmp_path):
    lags = [(30, 40), (30, 20), (5, 10), (5, 10)]
    subjects = [subject(n, lag_ms=lag, allowed_lag_ms=most) for n, (lag, most) in enumerate(lags)]
    assert outcomes(tmp_path, "client-headroom", subjects) == [
        "passed",
        "failed",
        "passed",
        "passed",
    ]


@pytest.mark.parametrize(("suite", "validations"), [("client-headroom", 1), ("completeness", 3)])
def test_many_cells_take_few_validations(tmp_path, monkeypatch, suite, validations):
    shutil.copy(runner.SUITES / f"{suite}.json", tmp_path)
    calls, validate = [], runner._validate
    monkeypatch.setattr(runner, "_validate", lambda *a, **k: calls.append(a) or validate(*a, **k))
    subjects = [subject(n, [0] if n == 7 else [0, 1], allowed_lag_ms=10 + n) for n in range(30)]
    assert len(runner.run_gates(subjects, tmp_path)) == 30
    assert len(calls) == validations
