"""Seeded draws of subjects, by id: equal hands of them, or a sample of each group."""

from collections.abc import Mapping

from ..data.names import PopulationKey
from ..data.subjects import Subjects, only
from ..errors import DataError
from ..learning.seeded import shuffled_by_id


def deal(populations: Mapping[str, Subjects], hands: int, seed: int) -> list[set[str]]:
    """Subject ids in equal random hands, with each population spread evenly."""
    hand_of: dict[str, int] = {}
    for subjects in populations.values():
        for row in shuffled_by_id(subjects.ids, seed + 2**32):
            hand_of.setdefault(subjects.ids[row], len(hand_of) % hands)
    return [{subject for subject, hand in hand_of.items() if hand == number} for number in range(hands)]


def sampled(
    populations: Mapping[PopulationKey, Subjects], sizes: Mapping[str, int], seed: int
) -> dict[PopulationKey, Subjects]:
    """A random draw of so many subjects from each named group ('all' if there are no groups)."""
    drawn = dict(populations)
    for group, size in sizes.items():
        keys = [key for key in populations if (key.group or "all") == group]
        complete = sorted(set.intersection(*(set(populations[key].ids) for key in keys))) if keys else []
        if not 0 < size <= len(complete):
            raise DataError(
                f"Cannot draw {size} subjects from the group '{group}', which has {len(complete)}. Check --sample."
            )
        chosen = {complete[row] for row in shuffled_by_id(complete, seed + 2**33)[:size]}
        drawn |= {key: only(populations[key], chosen) for key in keys}
    return drawn
