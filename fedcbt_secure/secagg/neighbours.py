"""How many neighbours are enough, and who they are: a Harary graph in random order (Bell et al. 2020, section 3).

All chances are exact fractions, so every machine arrives at the same graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, comb
from typing import Annotated

from ..arguments import Between, checked_fields
from ..errors import SettingsError
from .masks import digest
from .protocol import LEAST_PARTIES

Share = Annotated[float, Between(0, 1)]
Bits = Annotated[int, Between(1, 128)]


@dataclass(frozen=True)
class Design:
    """Each party has `degree` neighbours, and `threshold` shares give one of its secrets."""

    degree: int
    threshold: int


@checked_fields
@dataclass(frozen=True, kw_only=True)
class Bounds:
    """What a sparse sum must withstand, and how rarely it may fail to.

    Up to these shares of the parties may collude and drop out. More than the sum is then revealed with a chance of at
    most 2**-`secrecy_bits`, and the sum stays shut with a chance of at most 2**-`success_bits`.

    Whatever `dropping` allows, a sum also needs double-mask's threshold of all parties: more than half.
    """

    colluding: Share = 0.05
    dropping: Share = 0.2
    secrecy_bits: Bits = 40
    success_bits: Bits = 30

    def __post_init__(self) -> None:
        if self.colluding + self.dropping >= 1:
            raise SettingsError("The colluding and dropping shares must add up to less than 1.")

    def colluders(self, parties: int) -> int:
        return _share_of(parties, self.colluding)

    def dropouts(self, parties: int) -> int:
        return min(_share_of(parties, self.dropping), parties - LEAST_PARTIES)

    def design(self, parties: int) -> Design:
        """The least degree that keeps both bounds, with the least threshold."""
        colluders, dropouts = self.colluders(parties), self.dropouts(parties)
        if parties < LEAST_PARTIES or parties - colluders - dropouts < 2:
            raise SettingsError(
                f"Of {parties} parties, fewer than two honest ones might stay. Lower the colluding or dropping share."
            )
        leak, loss = Fraction(1, 2**self.secrecy_bits), Fraction(1, 2**self.success_bits)
        for degree in range(2, parties - 1, 2):
            split = _chance_of_a_split(parties, degree, colluders + dropouts)
            if split > leak:
                continue
            threshold = _rare_count(parties, degree, colluders, leak - split)
            # Fewer than `threshold` neighbours are left once more than `degree - threshold` have gone.
            if _rare_count(parties, degree, dropouts, loss) <= degree - threshold + 1:
                return Design(degree, threshold)
        return Design(parties - 1, colluders + 1)


def neighbourhoods(names: Sequence[str], seed: bytes, degree: int) -> dict[int, list[int]]:
    """For each party's number (from 1): itself, and the `degree` / 2 on either side of it in a shuffled ring."""
    ring = sorted(range(1, len(names) + 1), key=lambda each: digest("sparse-mask/ring", seed, names[each - 1].encode()))
    reach = ceil(degree / 2)
    return {
        number: sorted({ring[(place + step) % len(ring)] for step in range(-reach, reach + 1)})
        for place, number in enumerate(ring)
    }


def _share_of(parties: int, share: float) -> int:
    # By its decimal digits: the float nearest to 0.05, times 100, is above 5.
    return ceil(parties * Fraction(str(share)))


def _chance_of_a_split(parties: int, degree: int, removed: int) -> Fraction:
    """At most. The ring falls apart only where two separate runs of `degree` / 2 parties are all removed."""
    return comb(parties, 2) * Fraction(comb(removed, degree), comb(parties, degree))


def _rare_count(parties: int, degree: int, marked: int, chance: Fraction) -> int:
    """The least m such that some party has m or more marked neighbours with at most this chance."""
    allowed = chance * comb(parties - 1, degree) / parties
    ways = 0
    for count in range(degree, 0, -1):
        ways += comb(marked, count) * comb(parties - 1 - marked, degree - count)
        if ways > allowed:
            return count + 1
    return 1
