import pytest
from scipy import stats

from k3repro.core.statistics import Interval, mean_interval, slope_interval

VALUES = [951.0, 940.5, 963.2, 958.1, 949.9]


def test_the_mean_s_interval_is_student_s():
    found = mean_interval(VALUES)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(VALUES, 0).confidence_interval()
    )
    assert mean_interval([3.0]) == Interval(3.0, None, None, 1)


def test_the_slope_s_interval_is_the_regression_s():
    xs = [0, 1, 3, 4, 9]
    found, fit = slope_interval(xs, VALUES), stats.linregress(xs, VALUES)
    assert (found.mean, found.half_width) == pytest.approx(
        (fit.slope, fit.stderr * stats.t.ppf(0.975, 3))
    )
