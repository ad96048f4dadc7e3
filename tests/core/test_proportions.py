import pytest
from scipy.stats import binom, binomtest

from k3repro.core.proportions import most_losses, paired_interval, wilson_interval


@pytest.mark.parametrize(("right", "asked"), [(0, 5), (5, 5), (1, 3), (190, 200)])
def test_wilsons_interval_agrees_with_scipy(right, asked):
    expected = binomtest(right, asked).proportion_ci(method="wilson")
    assert wilson_interval(right, asked) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("differing", [0, 9, 10, 37, 2000])
def test_the_losses_allowed_are_the_fewest_that_keep_the_false_alarm_rate(differing):
    allowed = most_losses(differing, 0.001)
    assert binom.sf(allowed, differing, 0.5) <= 0.001 < binom.sf(allowed - 1, differing, 0.5)


def test_a_paired_interval_has_width_with_no_difference_and_stays_within_bounds():
    assert paired_interval(0, 0, 200) == pytest.approx((-1.96 / 202, 1.96 / 202), rel=1e-3)
    assert paired_interval(2, 22, 200) == pytest.approx((-0.1456, -0.0525), abs=1e-4)
    assert paired_interval(0, 3, 3)[0] == -1
