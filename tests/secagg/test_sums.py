import subprocess
import sys

import numpy as np
import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedcbt_secure.errors import SettingsError
from fedcbt_secure.secagg import (
    FixedPoint,
    LocalGroup,
    secure_sum,
    shamir,
)


@given(
    arrays(np.float64, st.tuples(st.integers(3, 9), st.integers(1, 20)), elements=st.floats(-1, 1)),
    st.sampled_from([1e-6, 0.75, 1.0, 3e9]),
    st.sampled_from(["pairwise", "double-mask", "sparse-mask"]),
)
def test_a_secure_sum_is_the_plain_one_to_a_millionth_of_its_range(values, bound, protocol):
    found = secure_sum(values * bound, bound=bound, protocol=protocol)
    assert np.abs(found - values.sum(axis=0) * bound).max() <= 1e-6 * bound


@given(st.integers(3, 500), st.floats(1e-3, 1e3), st.sampled_from([32, 64]), st.sampled_from([-1, 1]))
def test_the_largest_legal_sum_does_not_wrap(parties, bound, bits, sign):
    encoding = FixedPoint.fitting(bound, parties, bits)
    words = encoding.encode(np.array([sign * bound])) * encoding.dtype.type(parties)
    assert encoding.decode(words)[0] == pytest.approx(sign * bound * parties, rel=1e-6)


@pytest.mark.parametrize("value", [1.2345, -1.2345, np.nan, np.inf])
def test_a_value_out_of_range_is_an_error_that_does_not_hold_it(value):
    with refused("out-of-range") as caught:
        secure_sum([np.append(np.zeros(40_000), value)] * 3, bound=1)
    assert "2345" not in str(caught.value)


def test_long_float32_arrays_keep_their_shape_and_are_left_unchanged():
    values = np.random.default_rng(0).uniform(-1, 1, (3, 300, 401)).astype(np.float32)
    before = values.copy()
    np.testing.assert_allclose(secure_sum(values, bound=1), values.sum(axis=0, dtype=float), atol=1e-8)
    assert np.array_equal(values, before)


def test_two_parties_and_thin_bit_budgets_are_refused():
    with pytest.raises(SettingsError, match="subtract its own share"):
        secure_sum([[0.0], [0.0]], bound=1)
    with pytest.raises(SettingsError, match="too little precision"):
        FixedPoint.fitting(1, 5000)


def test_a_party_never_masks_two_vectors_for_one_sum():
    group = LocalGroup(3)
    task = group.new_sum(1, FixedPoint.fitting(1, 3))
    group.hospital(task, "0", lambda: np.zeros(1))
    with refused("reused-sum"):
        group.hospital(task, "0", lambda: np.ones(1))


def test_shamir_needs_its_threshold():
    secret, points = shamir.random_secret(), [1, 2, 5, 7, 9]
    shares = shamir.split(secret, points, 3)
    assert shamir.combine(shares[2:], shamir.lagrange_weights(points[2:])) == secret
    assert shamir.combine(shares[3:], shamir.lagrange_weights(points[3:])) != secret


def test_the_secure_sum_needs_no_heavy_library():
    code = "import sys, fedcbt_secure.secagg as s; s.secure_sum([[1]] * 3, bound=1); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded and not {"torch", "numba", "zmq", "pandas", "scipy"} & set(loaded)
