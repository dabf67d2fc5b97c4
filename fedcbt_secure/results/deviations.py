"""How people differ from a study's norms and templates. All of it names subjects, so it stays where it is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from ..analyses.norms import measures_of
from ..data.subjects import Subjects, batches
from ..errors import DataError
from ..files import csv_bytes
from ..learning.median import gaps_and_distances
from ..learning.norms import Offsets
from ..learning.regression import block_means, ratio
from ..text import printable
from .norms import OUTCOME, Norms
from .people import People

Array = np.ndarray

USUAL_Z = 1.96
_NUMBERS = ("value", "expected", "z", "centile")
_MOST_CELLS = 2**27
# Ventricles can be ten times the usual size. Millilitres are a thousand times cubic millimetres.
_OTHER_UNITS = 30


@dataclass(frozen=True, eq=False)
class Sample:
    """People as the norms see them: each variable's `numbers` [n], their `terms` [n, P] and `values` [n, F]."""

    ids: tuple[str, ...]
    numbers: dict[str, Array]
    terms: Array
    values: Array

    @classmethod
    def of(cls, norms: Norms, people: People) -> Self:
        about, count = norms.about, len(people.ids)
        if count * len(norms.blocks) > _MOST_CELLS:
            raise DataError(f"Up to {_MOST_CELLS // len(norms.blocks):,} subjects can be scored at once. Give fewer.")
        numbers = {name: people.coded(each, is_age=name == about.age) for name, each in norms.variables.items()}
        outcomes = np.reshape(
            [people.outcomes.get(name, np.full(count, np.nan)) for name in about.outcomes], (-1, count)
        )
        values = measures_of(list(people.panels.values()), outcomes.T, about.has_edges)
        if not np.isfinite(values[:, norms.has_norm]).any():
            raise DataError(
                "The data holds none of the measures that have norms. Give regional measures, not matrices."
            )
        for place in np.flatnonzero((norms.measures["view"] == OUTCOME) & np.isfinite(values).any(axis=0)):
            usual = np.hypot(norms.curves.mean[0, place], np.exp(norms.curves.log_spread[0, place]))
            is_signed = norms.curves.mean[0, place] < 0.7 * usual
            size = np.nanmedian(np.abs(values[:, place])) / usual
            if size > _OTHER_UNITS or (size < 1 / _OTHER_UNITS and not is_signed):
                name = printable(norms.measures["region"][place])
                raise DataError(f"The outcome '{name}' is {size:.3g} times the study's. Bring it to the study's unit.")
        return cls(people.ids, numbers, norms.terms(numbers), values)

    def offsets(self, norms: Norms, rows: Array) -> Offsets:
        """Of the scanner whose controls these are."""
        return Offsets.of(norms.curves, self.terms[rows], self.values[rows], norms.blocks)


@dataclass(frozen=True, eq=False)
class Deviations:
    """`expected` [n, F] is the median for each person, and `z` the deviation. `scanners` [n] index `offsets`."""

    norms: Norms
    sample: Sample
    offsets: Sequence[Offsets]
    scanners: Array
    expected: Array
    z: Array

    @classmethod
    def of(cls, norms: Norms, sample: Sample, offsets: Sequence[Offsets], scanners: Array) -> Self:
        (expected, z), transform = np.empty((2, *sample.values.shape)), norms.curves.transform
        for scanner, own in enumerate(offsets):
            members = np.flatnonzero(scanners == scanner)
            for rows in np.array_split(members, 1 + len(members) * len(norms.blocks) // 50_000):
                means, spreads = own.predictive(norms.curves, sample.terms[rows])
                expected[rows], z[rows] = transform.inverse(means), (transform(sample.values[rows]) - means) / spreads
        return cls(norms, sample, offsets, scanners, expected, z)

    @cached_property
    def scored(self) -> Array:
        """The measures that anybody has."""
        return np.flatnonzero(np.isfinite(self.z).any(axis=0))

    @cached_property
    def is_outside(self) -> Array:
        """[n]: whether a person's age is beyond those that the study saw, or another number beyond its range."""
        about, numbers = self.norms.about, self.sample.numbers
        ends = {name: (each.low, each.high) for name, each in self.norms.variables.items() if not each.levels}
        ends[about.age] = about.ages
        return np.any([(numbers[name] < low) | (numbers[name] > high) for name, (low, high) in ends.items()], axis=0)

    def levels(self, rows: slice) -> Array:
        """[n, F]: the person's mean z in each measure's view and hemisphere. An outcome has none."""
        z, blocks = self.z[rows], self.norms.blocks
        means = ratio(block_means(np.nan_to_num(np.clip(z, -4, 4)), blocks), block_means(np.isfinite(z) * 1.0, blocks))
        return means * (np.bincount(blocks)[blocks] >= 8)

    def prominence(self, rows: slice = slice(None)) -> Array:
        """[n, F]. Unusual measures come first, in the order of their distance from the person's own level.

        A brain that is thin or small all over is so in every region, which would otherwise hide a lesion.
        """
        z = self.z[rows]
        return np.nan_to_num(np.where(np.abs(z) > USUAL_Z, USUAL_Z + np.abs(z - self.levels(rows)), np.abs(z)), nan=-1)

    def summary(self) -> dict[str, Array]:
        """Columns with a value for each person."""
        z, first = self.z, self.prominence().argmax(axis=1)
        measures, labels = np.isfinite(z).sum(axis=1), self.norms.measures.to_numpy()
        names = {place: " ".join(filter(None, labels[place])) for place in set(first)}
        return {
            "measures": measures,
            "below": (z < -USUAL_Z).sum(axis=1),
            "above": (z > USUAL_Z).sum(axis=1),
            "rms_z": np.sqrt(np.nansum(z * z, axis=1) / np.where(measures, measures, np.nan)).round(3),
            "first_finding": np.where(measures, [names[place] for place in first], ""),
            "first_finding_z": z[np.arange(len(z)), first].round(3),
            "outside_study_range": self.is_outside,
        }

    def table(self) -> pd.DataFrame:
        """scores.csv."""
        labels, numbers = self._labels, self._numbers(slice(None))
        table = labels.iloc[np.tile(np.arange(len(labels)), len(self.z))].reset_index(drop=True)
        table.insert(0, "subject", np.repeat(np.array(self.sample.ids, object), len(labels)))
        return table.assign(**dict(zip(_NUMBERS, numbers.T, strict=True)))

    def csv_parts(self) -> Iterator[bytes]:
        """The same as text. There may be millions of rows, and msgspec writes numbers ten times as fast as csv."""
        labels = [b",%s," % csv_bytes([row])[:-1] for row in self._labels.to_numpy().tolist()]
        yield csv_bytes([["subject", *self._labels, *_NUMBERS]])
        for rows in batches(len(self.z), len(labels)):
            ids = [csv_bytes([[subject]])[:-1] for subject in self.sample.ids[rows]]
            cells = msgspec.json.encode(self._numbers(rows).tolist())[2:-2].replace(b"null", b"").split(b"],[")
            parts = [b"\n"] * 4 * len(cells)
            parts[::4], parts[1::4], parts[2::4] = [who for who in ids for _ in labels], labels * len(ids), cells
            yield b"".join(parts)

    @cached_property
    def _labels(self) -> pd.DataFrame:
        labels = self.norms.measures.iloc[self.scored]
        return labels if self.norms.about.has_edges else labels.drop(columns="other_region")

    def _numbers(self, rows: slice) -> Array:
        from scipy.special import ndtr  # SciPy is slow to import

        values, expected, z = (each[rows][:, self.scored] for each in (self.sample.values, self.expected, self.z))
        steps = 10 ** (4 - np.floor(self.norms.curves.log_spread[0, self.scored] / np.log(10)))
        columns = [values, (expected * steps).round() / steps, z.round(4), (100 * ndtr(z)).round(4)]
        return np.dstack(columns).reshape(-1, len(_NUMBERS))


def distances_to(templates: Sequence[Array], subjects: Subjects, divisors: Array) -> Array:
    """[templates, n]: the Frobenius distance from templates [E] to each person's views, averaged over those held."""
    parts = []
    for rows in subjects.batches():
        edges = subjects.edges(rows, divisors)
        parts.append([gaps_and_distances(template, edges)[1] for template in templates])
    distances = np.concatenate(parts, axis=1, dtype=np.float64) * (2 * subjects.edge_count) ** 0.5
    return np.ma.masked_invalid(distances).mean(axis=2).filled(np.nan)
