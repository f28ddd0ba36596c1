import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpstream.pipeline.timing.clock import Clock

MOMENTS_S = 100.03 + np.arange(100) / 5
offsets = st.floats(-1e9, 1e9)


def read(times, arrivals_s):
    clock = Clock()
    return np.array([clock.moment(t, arrival_s) for t, arrival_s in zip(times, arrivals_s, strict=True)])


@given(offsets, st.floats(0.3, 8.0))
def test_a_stall_changes_no_moment_however_wrong_the_clock_is(offset_s, stall_s):
    arrivals_s = np.where((MOMENTS_S > 105) & (105 + stall_s > MOMENTS_S), 105 + stall_s, MOMENTS_S)
    np.testing.assert_allclose(read(MOMENTS_S + offset_s, arrivals_s), MOMENTS_S, atol=1e-4)


@given(offsets, st.one_of(offsets, st.floats(-5, 5)))
def test_a_step_of_the_clock_is_followed_and_no_moment_is_ever_after_its_arrival(offset_s, step_s):
    errors_s = read(MOMENTS_S + offset_s + step_s * (MOMENTS_S > 102), MOMENTS_S) - MOMENTS_S
    assert -1.5 < errors_s.min() <= errors_s.max() < 1e-4
    assert errors_s[-1] > -0.07


@pytest.mark.parametrize(
    "times",
    [np.full(100, 17.5), np.floor(MOMENTS_S), np.round(1000 * MOMENTS_S), 1000.001 * MOMENTS_S, MOMENTS_S / 86400],
    ids=["standing", "whole seconds", "whole milliseconds", "fast", "in days"],
)
def test_a_t_that_is_no_clock_leaves_the_arrival(times):
    np.testing.assert_allclose(read(times, MOMENTS_S)[20:], MOMENTS_S[20:], atol=1e-6)


def test_a_burst_that_goes_device_by_device_is_no_step():
    moments_s = np.concatenate([np.tile(flush, 3) for flush in MOMENTS_S.reshape(10, 10)])
    arrivals_s = MOMENTS_S[9::10].repeat(30)
    np.testing.assert_allclose(read(moments_s + 77.7, arrivals_s)[30:], moments_s[30:], atol=1e-6)


def test_a_step_back_within_the_gap_of_a_slow_ap_costs_one_reading():
    moments_s = 0.5 + 60.0 * np.arange(10)
    assert np.count_nonzero(np.abs(read(moments_s - 8 * (moments_s > 200), moments_s) - moments_s) > 1e-6) == 1
