"""The shared formulas, against libraries that know them."""

import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fpstream.model.geodesy import latitude_longitude
from fpstream.model.maths import TAIL, student_t, student_t_weight, wrap
from fpstream.model.matrix import Symmetric, Vector, inverse, mahalanobis2, positive_part
from fpstream.model.observations import Observation, Scans
from fpstream.model.site import Origin

entries = st.floats(-10, 10)
scans = st.lists(st.lists(st.builds(Observation, st.integers(0, 3), st.integers(0, 2), entries, entries), max_size=4))


def dense(matrix):
    return np.array([[matrix.xx, matrix.xy], [matrix.xy, matrix.yy]])


@given(st.floats(-100, 100), st.floats(0.01, 100))
def test_students_t_is_scipys_and_its_weight_is_the_slope_of_its_log(error, scale):
    assert student_t(error, scale**2) == pytest.approx(stats.t.pdf(error, TAIL, scale=scale))
    before, after = stats.t.logpdf(error + np.array([-1e-5, 1e-5]) * scale, TAIL, scale=scale)
    weight = student_t_weight((error / scale) ** 2)
    assert weight * error / scale == pytest.approx((before - after) / 2e-5, abs=1e-6)


@given(st.floats(-1e4, 1e4), st.floats(0.1, 360))
def test_wrapping_moves_a_value_by_whole_periods_to_within_half_of_one(value, period):
    wrapped = wrap(value, period)
    assert abs(wrapped) <= period / 2 + 1e-9
    assert (value - wrapped) / period == pytest.approx(round((value - wrapped) / period), abs=1e-6)


@given(entries, entries, entries)
def test_the_positive_part_of_a_matrix_keeps_its_positive_eigenvalues(xx, xy, yy):
    values, vectors = np.linalg.eigh(dense(matrix := Symmetric(xx, xy, yy)))
    np.testing.assert_allclose(dense(positive_part(matrix)), vectors * values.clip(0) @ vectors.T, atol=1e-9)


@given(st.floats(0.1, 10), st.floats(-0.99, 0.99), st.floats(0.1, 10), entries, entries)
def test_inverses_and_distances_are_numpys(sx, correlation, sy, x, y):
    cov = Symmetric(sx**2, correlation * sx * sy, sy**2)
    np.testing.assert_allclose(dense(inverse(cov)) @ dense(cov), np.eye(2), atol=1e-9)
    assert mahalanobis2(Vector(x, y), cov) == pytest.approx([x, y] @ np.linalg.solve(dense(cov), [x, y]))


@given(st.floats(-89, 89), st.floats(-180, 180), st.floats(-180, 180), st.floats(-1e4, 1e4), st.floats(-1e4, 1e4))
def test_latitude_and_longitude_are_within_a_millimetre_of_pyprojs(latitude, longitude, rotation_deg, x, y):
    ((our_latitude, our_longitude),) = latitude_longitude(Origin(latitude, longitude, rotation_deg), np.array([[x, y]]))
    to_earth = pyproj.Transformer.from_pipeline(
        f"+proj=pipeline +step +inv +proj=topocentric +ellps=WGS84 +lat_0={latitude} +lon_0={longitude} +h_0=0"
        " +step +inv +proj=cart +ellps=WGS84"
    )
    local = complex(x, y) * np.exp(1j * np.radians(rotation_deg))
    their_longitude, their_latitude, _ = to_earth.transform(local.real, local.imag, 0)
    *_, apart_m = pyproj.Geod(ellps="WGS84").inv(our_longitude, our_latitude, their_longitude, their_latitude)
    assert apart_m < 1e-3


@given(scans, st.data())
def test_taking_and_keeping_scans_does_what_it_does_to_lists(lists, data):
    def as_lists(scans):
        return [Observation.rows(scans.observations[scans.owner == n]) for n in range(len(scans))]

    packed = Scans.of(lists)
    rows = data.draw(st.lists(st.sampled_from(range(len(lists))))) if lists else []
    assert as_lists(packed.take(np.array(rows, int))) == [lists[row] for row in rows]
    assert as_lists(packed.keep(packed.ap > 1)) == [[one for one in scan if one.ap > 1] for scan in lists]
