from dataclasses import replace

import pytest

from k3repro.core.telemetry import Sample, power_metrics

TIMES = [step / 5 - 0.07 for step in range(52)]


def ramp(node=0, times=TIMES):
    """From 500 W to 1500 W in ten seconds, which is 10 kJ."""
    return [
        Sample(t, node, 0, 500 + 100 * t, None, 200, 2000 - node, 900, 60 + node) for t in times
    ]


def test_energy_is_that_of_exactly_the_cell_on_every_node():
    hosts = [Sample(t, node, None, memory_gib=30 + node) for t in TIMES for node in (0, 1)]
    assert power_metrics(ramp(0) + ramp(1) + hosts, 10, 2).model_dump() == pytest.approx(
        {"power_w": 2000, "energy_j": 20_000, "gpu_memory_gib": 200, "gpu_clock_mhz": 1999}
        | {"gpu_temperature_c": 61, "host_memory_gib": 31}
    )


@pytest.mark.parametrize(
    ("counter", "energy_j"),
    [
        (lambda t: 1e6 + 1100 * t, 11_000),
        (lambda t: 1e6 + 1100 * t if t < 5 else 1100 * (t - 5), 10_000),
        (lambda t: 1e6 + 1100 * min(t, 5), 10_000),
        (lambda t: 1e6 + 1100 * t + 1e6 * (t > 5), 10_000),
        (lambda t: (2**64 - 1) / 1000, 10_000),
    ],
    ids=["sound", "reset", "stuck", "leaping", "sentinel"],
)
def test_only_a_sound_counter_is_preferred(counter, energy_j):
    samples = [replace(sample, energy_j=counter(sample.time_s)) for sample in ramp()]
    assert power_metrics(samples, 10, 1).energy_j == pytest.approx(energy_j)


@pytest.mark.parametrize(
    ("second", "duration_s"),
    [
        ([], 10),
        (ramp(1, TIMES[5:]), 10),
        (ramp(1, TIMES[:-6]), 10),
        (ramp(1, TIMES[:20] + TIMES[30:]), 10),
        *(([replace(s, power_w=w) for s in ramp(1)], 10) for w in (None, 0, 65_535, float("nan"))),
        (ramp(1), 1),
    ],
)
def test_power_is_null_unless_every_gpu_was_read_throughout(second, duration_s):
    found = power_metrics(ramp(0) + second, duration_s, 2)
    assert (found.power_w, found.energy_j) == (None, None)
