"""A study's norms as they are stored and asked, and the offsets that only one hospital's folder holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import pandas as pd
import safetensors.numpy

from ..analyses.formula import Formula
from ..analyses.norms import Learnt, blocks_of
from ..arguments import Between, checked
from ..core.batches import Batch
from ..core.variables import Variable, declared
from ..data.subjects import edge_ends
from ..errors import SettingsError, StorageError
from ..files import check_format, converted, read_json, write_checked_json
from ..learning.norms import Curves, Offsets, Transform
from ..text import suggestion

Array = np.ndarray

FORMAT = 1
NORMS, OWN_OFFSETS = "norms.safetensors", "this-hospital-offsets.json"
OUTCOME = "outcome"  # stands for the view of a number with no network
_CURVES = ("mean", "log_spread", "between")


class About(msgspec.Struct, frozen=True, kw_only=True):
    """`panels` are each hemisphere's regions. `scales` are the numeric covariates' centres and standard deviations.

    `typical` are the terms of the average person among the `subjects`, and `ages` the ends of those that the study saw.
    """

    format: int
    formula: str
    levels: tuple[str, ...]
    ranges: tuple[str, ...]
    scales: dict[str, tuple[float, float]]
    typical: tuple[float, ...]
    age: str
    ages: tuple[float, float]
    group: str
    subjects: int
    panels: dict[str, tuple[str, ...]]
    views: tuple[str, ...]
    outcomes: tuple[str, ...]
    has_edges: bool


@dataclass(frozen=True, eq=False)
class Norms:
    """What is usual in each of the `measures`. Ask for `centiles`, or hold people against it with `fedcbt.score`."""

    about: About
    curves: Curves

    @classmethod
    def of(cls, learnt: Learnt) -> Self:
        model, study = learnt.model, learnt.model.study
        labels = [panel.hemisphere for panel in study.panels]
        if len(set(labels)) < len(labels):
            labels = [study.populations[panel.populations[0]].name for panel in study.panels]
        about = About(
            format=FORMAT,
            formula=model.formula.text,
            levels=tuple(study.settings.levels),
            ranges=tuple(study.settings.ranges),
            scales=dict(model.scales),
            typical=tuple(learnt.typical.tolist()),
            age=model.age.name,
            ages=learnt.ages,
            group=study.settings.norms_group or "",
            subjects=round(learnt.subjects),
            panels={label: panel.regions for label, panel in zip(labels, study.panels, strict=True)},
            views=study.views,
            outcomes=tuple(study.settings.outcomes),
            has_edges=model.has_edges,
        )
        return cls(about, learnt.curves)

    @classmethod
    def from_bytes(cls, content: bytes, path: Path) -> Self:
        """The summary's checksum has vouched for the content."""
        arrays = safetensors.numpy.load(content)
        about = msgspec.json.decode(arrays["about"].tobytes())
        check_format(path, about.get("format"), FORMAT)
        transform = Transform(*(arrays[name] for name in Transform._fields))
        return cls(converted(path, about, About), Curves(transform, *(arrays[name] for name in _CURVES)))

    def to_bytes(self) -> bytes:
        arrays = self.curves.transform._asdict() | {name: getattr(self.curves, name) for name in _CURVES}
        arrays["about"] = np.frombuffer(msgspec.json.encode(self.about), np.uint8)
        return safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in arrays.items()})

    def __repr__(self) -> str:
        return f"<norms of {self.has_norm.sum():,} measures on {self.about.formula}>"

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Those that a person must have."""
        about = self.about
        variables = declared(about.levels, about.ranges).items()
        return {name: each for name, each in variables if name == about.age or name in about.formula}

    @cached_property
    def blocks(self) -> Array:
        about = self.about
        return blocks_of(list(map(len, about.panels.values())), len(about.views), len(about.outcomes), about.has_edges)

    @cached_property
    def has_norm(self) -> Array:
        return np.isfinite(self.curves.mean[0])

    @cached_property
    def measures(self) -> pd.DataFrame:
        """A row for each. Only an edge has an `other_region`."""
        about, sides = self.about, list(product(self.about.panels.items(), self.about.views))
        rows = [(side, view, region, "") for (side, regions), view in sides for region in regions]
        rows += [("", OUTCOME, name, "") for name in about.outcomes]
        for (side, regions), view in sides if about.has_edges else ():
            rows += [(side, view, regions[a], regions[b]) for a, b in zip(*edge_ends(len(regions)), strict=True)]
        return pd.DataFrame(rows, columns=["hemisphere", "view", "region", "other_region"], dtype=object)

    def terms(self, values: Mapping[str, Array]) -> Array:
        """[n, P], from each variable's numbers or places of levels. A number stops at the ends of its range."""
        within = {
            name: values[name] if each.levels else np.clip(values[name], each.low, each.high)
            for name, each in self.variables.items()
        }
        return self._formula.matrix(within, len(within[self.about.age])) - self.about.typical

    def terms_at(self, ages: Array, given: Mapping[str, float]) -> Array:
        """[ages, P] for the average person: numbers that are not `given` are at their centres, and levels mixed."""
        fixed = {name: centre for name, (centre, _) in self.about.scales.items()} | dict(given) | {self.about.age: ages}
        mixed = [name for name in self.variables if name not in fixed]
        first = dict.fromkeys(mixed, 0)

        def at(levels: dict[str, int]) -> Array:
            return self.terms({name: np.broadcast_to(each, len(ages)) for name, each in (fixed | levels).items()})

        def mean_change(name: str) -> Array:
            return np.mean([at(first | {name: place}) for place in range(len(self.variables[name].levels))], 0) - base

        base = at(first)
        return base + sum(map(mean_change, mixed))

    def values_at(self, terms: Array, z: Sequence[float], measures: Array, offsets: Offsets | None = None) -> Array:
        """[z, n, measures], in the measures' own units. Without `offsets`, at the average scanner."""
        curves = self.curves.take(measures)
        own = offsets and offsets.take(measures).predictive(curves, terms)
        means, spreads = own or (curves.means(terms), curves.spreads(terms))
        return curves.transform.inverse(means + np.multiply.outer(z, spreads))

    @checked()
    def centiles(
        self,
        ages: Sequence[float] | None = None,
        centiles: Sequence[Annotated[float, Between(0.01, 99.99)]] = (2.5, 25, 50, 75, 97.5),
        covariates: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """A row for each measure and age, and a column for each centile, at the study's average scanner.

        Args:
            ages: by default 12 across those that the study saw.
            centiles: from 0 to 100.
            covariates: the person's other values. Those left out are average.

        Example: `result.norms.centiles([20, 40, 60], covariates={"sex": "F"})`
        """
        given, measures = {}, np.flatnonzero(self.has_norm)
        for name, value in (covariates or {}).items():
            if name not in self.variables:
                raise SettingsError(f"The norms have no covariate '{name}'. {suggestion(name, self.variables)}")
            given[name] = self.variables[name].coded([str(value)], ["this person"])[0]
        at = np.linspace(*self.about.ages, 12).round(1) if ages is None else np.array(ages, float)
        if ages is not None:
            self.variables[self.about.age].coded(list(map(str, ages)), ["these ages"] * len(at))
        z = [NormalDist().inv_cdf(each / 100) for each in centiles]
        values = self.values_at(self.terms_at(at, given), z, measures)
        table = self.measures.iloc[measures.repeat(len(at))].assign(age=np.tile(at, len(measures)), **covariates or {})
        columns = {f"centile_{centile:g}": each.T.ravel() for centile, each in zip(centiles, values, strict=True)}
        return table.assign(**columns).reset_index(drop=True)

    @cached_property
    def _formula(self) -> Formula:
        return Formula.parse(self.about.formula, self.variables).scaled(self.about.scales)


class OwnOffsets(msgspec.Struct, frozen=True):
    """One hospital's `Offsets`, from so many `controls`."""

    format: int
    fingerprint: str
    hospital: str
    controls: int
    values: tuple[list[float], list[float], list[float]]

    @property
    def offsets(self) -> Offsets:
        return Offsets(*map(np.array, self.values))


def write_own_offsets(folder: Path, hospital: str, learnt: Learnt, groups: Sequence[Batch]) -> None:
    """They are exact, also under DP: they are never sent, and nothing that is sent depends on them."""
    model, path = learnt.model, folder / OWN_OFFSETS
    controls = list(filter(len, (group.take(model.included(group)) for group in groups)))
    if not controls:
        path.unlink(missing_ok=True)
        return
    terms, values = (np.vstack(list(map(each, controls))) for each in (model.formula.rows, model.values))
    shift, variance, scale = np.nan_to_num(Offsets.of(learnt.curves, terms - learnt.typical, values, model.blocks))
    own = OwnOffsets(
        FORMAT, model.study.fingerprint, hospital, len(terms), (shift.tolist(), variance.tolist(), scale.tolist())
    )
    write_checked_json(path, own)


def read_own_offsets(folder: Path, fingerprint: str) -> OwnOffsets | None:
    """None at the coordinator, and in a simulation's folder."""
    if not (path := folder / OWN_OFFSETS).exists():
        return None
    own = converted(path, read_json(path, FORMAT), OwnOffsets)
    if own.fingerprint != fingerprint:
        raise StorageError(f"{path} is of another study. Remove it, and give this site's controls with --reference.")
    return own
