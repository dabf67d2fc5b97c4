"""Linear tags, by which every hospital can check a sum that the coordinator opened.

Each hospital appends `<r, x> + pad` to its integers x, for several r. Tags add up with the vectors. The r and the
one-time pads come from a key that the coordinator never sees, so it cannot make the tag of any other sum.

Tags live in the ring of 64 bits, and the integers leave its top bits free: in their own ring, an error of half the
modulus would pass every other time. An error below 2**b passes one tag with a chance of at most 2**(b - 65).
The r of one tag is that of the last, shifted by a word; over this ring, that keeps the tags independent.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from ..errors import ProtocolError
from .fixed_point import FixedPoint
from .masks import derive_key, stream

_BITS = 56
# A false sum passes all of them with a chance of 2**-144.
TAGS = 16
_MOST_PARTIES = 256
# All parties' integers fit. The first grid is that of DP noise, and holds the most subjects plus the most noise.
_COARSE = FixedPoint(2.0**26, 20, 64)
_WHOLE, _FRACTION = FixedPoint(2.0**46, 0, 64), FixedPoint(0.5, 40, 64)


@dataclass(frozen=True)
class Layout:
    """How `length` real values and their tags fill words of 64 bits. A fine value has a word for its fraction."""

    length: int
    is_fine: bool

    @property
    def words(self) -> int:
        return self.length * (2 if self.is_fine else 1) + TAGS

    def integers_of(self, values: np.ndarray) -> np.ndarray:
        if values.shape != (self.length,):
            raise TypeError(f"An answer of shape {values.shape} was given where {self.length} values are due.")
        integers = np.empty(self.words - TAGS, np.int64)
        (_WHOLE if self.is_fine else _COARSE).round_into(integers[: self.length], values)
        if self.is_fine:
            _FRACTION.round_into(integers[self.length :], values - integers[: self.length])
            # A random whole number moves between the two words, so that their sums show no carry beside the total.
            moved = np.frombuffer(os.urandom(self.length), np.int8).astype(np.int64) >> 1
            integers += np.concatenate([-moved, moved << _FRACTION.fraction_bits])
        return integers

    def values_of(self, integers: np.ndarray) -> np.ndarray:
        if self.is_fine:
            (whole, fraction), bits = integers.reshape(2, -1), _FRACTION.fraction_bits
            carry = (fraction + 2 ** (bits - 1)) >> bits
            return (whole + carry) + _FRACTION.real(fraction - (carry << bits))
        return _COARSE.real(integers)

    def pack(self, integers: np.ndarray, tags: np.ndarray) -> np.ndarray:
        return np.concatenate([integers.view(np.uint64), tags])

    def unpack(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The integers and the tags."""
        integers = words[:-TAGS].view(np.int64)
        if not -(2 ** (_BITS - 1)) <= integers.min() <= integers.max() < 2 ** (_BITS - 1):
            raise false_sum()
        return integers, words[-TAGS:]


class TagKey:
    """`context` names one attempt at one sum, and `place` a hospital in the study. No pair of them may recur."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._coefficients = np.empty(0, np.uint64)
        # A hospital checks a sum with the pads from which it took its own.
        self._all_pads = lru_cache(1)(partial(_pads_of_all, secret))

    def tags(self, integers: np.ndarray, context: bytes, place: int) -> np.ndarray:
        return self._products(integers) + self._pads(context, [place])

    def check(self, integers: np.ndarray, tags: np.ndarray, parts: Iterable[tuple[bytes, Sequence[int]]]) -> None:
        """Raise unless this is the sum of what the hospitals at these places sent in these contexts."""
        expected = self._products(integers)
        for context, places in parts:
            expected += self._pads(context, places)
        if (expected ^ tags).any():
            raise false_sum()

    def _products(self, integers: np.ndarray) -> np.ndarray:
        needed = len(integers) + TAGS - 1
        if len(self._coefficients) < needed:
            self._coefficients = stream(derive_key(self._secret, "tag/coefficients", b""), needed)
        return np.correlate(self._coefficients[:needed], integers.view(np.uint64))

    def _pads(self, context: bytes, places: Sequence[int]) -> np.ndarray:
        return self._all_pads(context)[list(places)].sum(axis=0)


def _pads_of_all(secret: bytes, context: bytes) -> np.ndarray:
    return stream(derive_key(secret, "tag/pads", context), _MOST_PARTIES * TAGS).reshape(-1, TAGS)


def false_sum() -> ProtocolError:
    return ProtocolError("false-sum", "A sum is not that of what the listed hospitals sent at this step of the study.")
