import os

import numpy as np
import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st

from fedcbt_secure.secagg.tags import Layout, TagKey


def tagged_sum(key, layout, vectors):
    parts = [layout.integers_of(np.asarray(each, float)) for each in vectors]
    words = sum(layout.pack(each, key.tags(each, b"sum", place)) for place, each in enumerate(parts))
    return sum(parts), words


@given(
    st.booleans(), st.integers(1, 9), st.sampled_from([3, 255]), st.lists(st.sampled_from([-1, 0, 0.3, 1]), min_size=9)
)
def test_words_add_up_to_the_sum_and_its_tags_even_at_the_bounds(is_fine, length, parties, values):
    key, layout = TagKey(bytes(32)), Layout(length, is_fine)
    values = [value * 2.0 ** (46 if is_fine else 26) if abs(value) == 1 else value for value in values]
    expected, words = tagged_sum(key, layout, [values[:length]] * parties)
    integers, tags = layout.unpack(words)
    assert np.array_equal(integers, expected) and len(words) == layout.words
    key.check(integers, tags, [(b"sum", range(parties))])
    wanted = parties * np.array(values[:length])
    np.testing.assert_allclose(
        layout.values_of(integers), wanted, rtol=0, atol=parties * 2.0 ** (-40 if is_fine else -20)
    )


@pytest.mark.parametrize("is_fine", [True, False])
def test_an_error_in_any_bit_of_any_word_is_caught_under_every_key(is_fine):
    layout = Layout(3, is_fine)
    for _ in range(8):
        key = TagKey(os.urandom(32))
        _, words = tagged_sum(key, layout, np.random.default_rng(0).uniform(-1, 1, (3, 3)))
        for place in (0, 1, -1):
            for bit in range(64):
                false = words.copy()
                false[place] ^= np.uint64(1 << bit)
                with refused("false-sum"):
                    key.check(*layout.unpack(false), [(b"sum", range(3))])


def test_the_top_bits_of_a_sum_must_be_free():
    """There an error would pass each tag half the time."""
    layout = Layout(1, False)
    with refused("false-sum"):
        layout.unpack(np.full(layout.words, 2**55, np.uint64))


def test_the_two_words_of_a_fine_value_show_no_carry():
    """0.6 + 0.6 + 0 and 0.4 + 0.4 + 0.4 have one total, but their whole parts add up to 2 and to 0."""
    layout = Layout(4000, True)
    wholes = [
        sum(layout.integers_of(np.full(4000, each))[:4000] for each in parts) for parts in ([0.6, 0.6, 0], [0.4] * 3)
    ]
    assert abs(wholes[0].mean() - wholes[1].mean()) < 0.15 * wholes[0].std()
