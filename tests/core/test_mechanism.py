"""The clip, in NumPy and by Opacus, against its definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedcbt_secure.core.mechanism import clipped_gradients, clipped_sum, plain_sum
from fedcbt_secure.core.queries import Outer

cells = st.floats(-5, 5) | st.sampled_from([0, np.nan, np.inf, 1e100, 1e200])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("add_up", [clipped_sum, clipped_gradients])
@given(arrays(float, (4, 7), elements=cells))
def test_each_row_is_clipped_as_a_whole_and_one_that_is_not_finite_is_zero(add_up, values):
    for row in values:
        parts = [row[None, :2], Outer(row[None, 2:4], row[None, 4:])]
        assert np.linalg.norm(add_up(parts)) <= 1
    values = np.where(np.abs(values) > 5, np.nan, values)
    parts = [values[:, :2], Outer(values[:, 2:4], values[:, 4:])]
    rows = [np.append(row[:2], np.outer(row[2:4], row[4:])) for row in values if np.isfinite(row).all()]
    expected = sum((row / max(1, np.linalg.norm(row)) for row in rows), np.zeros(8))
    np.testing.assert_allclose(add_up(parts), expected, atol=1e-5)


def test_without_dp_nothing_is_clipped():
    left, right = np.array([[10.0], [20.0]]), np.array([[1.0, 2.0], [3.0, 4.0]])
    assert plain_sum([left, Outer(left, right)]).tolist() == [30, 70, 100]
