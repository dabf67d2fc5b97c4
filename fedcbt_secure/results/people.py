"""People who are to be held against a finished study, in its order of regions and views, and in its units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..analyses.networks import FAR_FACTOR
from ..core.variables import Variable
from ..data.dataset import Dataset
from ..data.names import name_key
from ..data.phenotypes import column_named
from ..data.subjects import Subjects
from ..errors import DataError
from ..text import listing, printable
from .summary import PopulationSummary

Array = np.ndarray
Data = Dataset | Subjects | Mapping[str, Subjects]

# With more relative noise than this, a DP study's divisors say little about its units.
_TELLING_ERROR = 0.25
_OLDEST = 125


@dataclass(frozen=True, eq=False)
class People:
    """`panels` hold everyone, with NaN for what a person lacks. `covariates` and `outcomes` are by name."""

    ids: tuple[str, ...]
    panels: dict[str, Subjects]
    covariates: dict[str, tuple[str, ...]]
    outcomes: dict[str, Array]

    @classmethod
    def of(
        cls,
        data: Data,
        panels: Mapping[str, Sequence[str]],
        summary: PopulationSummary,
        covariates: Mapping[str, str],
        outcomes: Mapping[str, str],
    ) -> Self:
        """`panels` are the study's regions by hemisphere. `covariates` and `outcomes` map names to columns."""
        parts = _matched(_parts_of(data, set(panels), covariates, outcomes), panels)
        places = {who: place for place, who in enumerate(dict.fromkeys(i for each in parts.values() for i in each.ids))}
        if not places:
            raise DataError("There is no subject to score. Give some, each with a value for every covariate.")
        aligned = {side: _aligned(parts.get(side), places, regions, summary) for side, regions in panels.items()}
        require_same_units(list(aligned.values()), summary)

        def column(kind: str, name: str) -> dict:
            named = (
                ({key.casefold(): x for key, x in getattr(each, kind).items()}, each.ids) for each in parts.values()
            )
            return {who: x for own, ids in named for who, x in zip(ids, own.get(name.casefold(), ()), strict=False)}

        cells = {name: column("covariates", own) for name, own in covariates.items()}
        for name in (name for name, own in cells.items() if len(own) < len(places)):
            raise _no_column(name)
        numbers = {name: own for name, label in outcomes.items() if (own := column("outcomes", label))}
        return cls(
            tuple(places),
            aligned,
            {name: tuple(map(own.__getitem__, places)) for name, own in cells.items()},
            {name: np.array([own.get(who, np.nan) for who in places]) for name, own in numbers.items()},
        )

    def coded(self, variable: Variable, *, is_age: bool) -> Array:
        """A number may lie beyond the study's range, but not so far that it must be in another unit."""
        width, cells = variable.high - variable.low, self.covariates[variable.name]
        wider = replace(variable, low=variable.low - width, high=variable.high + width)
        if is_age:
            wider = replace(wider, low=min(0, variable.low), high=max(wider.high, _OLDEST))
        try:
            return wider.coded(cells, self.ids)
        except DataError:
            return variable.coded(cells, self.ids)  # refuses in the study's own words


def require_same_units(panels: Sequence[Subjects], summary: PopulationSummary) -> None:
    if summary.privacy and summary.privacy.divisor_relative_error > _TELLING_ERROR:
        return
    means = np.ma.masked_invalid(np.concatenate([each.view_means() for each in panels]))
    for view, ratio in zip(summary.views, np.ma.filled(np.ma.median(means, axis=0) / summary.divisors, 1), strict=True):
        if not 1 / FAR_FACTOR < ratio < FAR_FACTOR:
            raise DataError(
                f"Edge weights in '{printable(view)}' are {ratio:.3g} times those behind the template. Bring the data "
                "to the template's units."
            )


def _parts_of(
    data: Data, sides: set[str], covariates: Mapping[str, str], outcomes: Mapping[str, str]
) -> Mapping[str, Subjects]:
    """By hemisphere, carrying those columns. An outcome that the data lacks is missing."""
    if not isinstance(data, Dataset):
        return {data.hemisphere: data} if isinstance(data, Subjects) else data
    if sides == {"whole"} and len(data.hemispheres) > 1:
        data = replace(data, hemispheres={"whole": data.whole()})
    for name in (name for name, column in covariates.items() if not column_named(data.phenotypes, column)):
        raise _no_column(name)
    held = [column for name, column in outcomes.items() if name != column or column_named(data.phenotypes, column)]
    populations = data.populations(None, None, list(covariates.values()), held)
    return {key.hemisphere: part for key, part in populations.items()}


def _no_column(name: str) -> DataError:
    name = printable(name)
    return DataError(
        f"Scoring needs each subject's '{name}', which the data lacks. Add that column or its --phenotypes, or name "
        f"the column with --covariate {name}=COLUMN."
    )


def _matched(parts: Mapping[str, Subjects], panels: Mapping[str, object]) -> Mapping[str, Subjects]:
    """Data that names no hemisphere can serve a study of one, and the other way round."""
    if len(parts) == len(panels) == 1 and "" in (*parts, *panels):
        return dict(zip(panels, parts.values(), strict=True))
    if parts.keys().isdisjoint(panels):
        ours, theirs = (listing(side or "none that is named" for side in each) for each in (panels, parts))
        raise DataError(f"The study is of the hemisphere {ours}, and the data of {theirs}. Give the study's.")
    return {side: part for side, part in parts.items() if side in panels}


def _aligned(
    part: Subjects | None, places: Mapping[str, int], regions: Sequence[str], summary: PopulationSummary
) -> Subjects:
    views = summary.views
    if part is None:
        nothing = np.full((len(places), len(views), len(regions)), np.nan)
        return Subjects(nothing, True, tuple(regions), views, tuple(places))
    held = [place for place, view in enumerate(views) if name_key(view) in map(name_key, part.views)]
    if used := [place for place, view in enumerate(part.views) if name_key(view) in map(name_key, views)]:
        part = part.narrowed(list(range(len(part.regions))), used)
    part = part.aligned(regions, [views[place] for place in held] or views, summary.atlas, "the study")
    values = np.full((len(places), len(views), part.values.shape[2]), np.nan, part.values.dtype)
    values[np.ix_([places[who] for who in part.ids], held)] = part.values
    return replace(part, values=values, views=views, ids=tuple(places), covariates={}, outcomes={})
