"""A whole study as its report and its exports see it, from an output folder or from memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ..data.atlases import split_hemisphere
from ..data.subjects import to_edges
from ..results.folder import Saved, read_contrasts, read_norms, read_result, result_folders
from ..results.norms import Norms
from ..results.own_notes import read_own_cautions
from ..results.publishing import Publishing, of_release
from ..results.records import StudyResult
from ..results.stored_cautions import study_cautions
from ..results.summary import PopulationSummary
from ..text import listing, slugs
from .parcels import SIDES, Parcellation, parcellation_for


@dataclass(frozen=True, eq=False)
class Contents:
    """`own_cautions` are those of the hospital whose folder this is. `annotations` say where regions lie."""

    populations: list[Saved]
    contrast: pd.DataFrame | None = None
    own_cautions: tuple[str, ...] = ()
    annotations: Sequence[Path] = ()
    norms: Norms | None = None

    @classmethod
    def read(cls, folder: Path, annotations: Sequence[Path] = ()) -> Self:
        populations = list(map(read_result, result_folders(folder)))
        own_cautions = read_own_cautions(folder, populations[0].summary.fingerprint)
        return cls(populations, read_contrasts(folder), own_cautions, annotations, read_norms(folder))

    @classmethod
    def of(cls, result: StudyResult) -> Self:
        populations = result.populations.values()
        saved = [Saved(each.template, each.direct, each.record, view_means=each.view_means) for each in populations]
        return cls(saved, result.contrast, norms=result.norms)

    @property
    def summary(self) -> PopulationSummary:
        """For what all populations share."""
        return self.populations[0].summary

    @property
    def cautions(self) -> tuple[str, ...]:
        return (*study_cautions([each.summary for each in self.populations]), *self.own_cautions)

    @property
    def publishing(self) -> Publishing:
        return of_release(self.summary.privacy.epsilon if self.summary.privacy else None)

    @cached_property
    def hospitals(self) -> list[str]:
        """Those whose subjects are in some template."""
        present = {name for each in self.populations for name in each.summary.template_from}
        return [name for name in self.summary.hospitals if name in present]

    @cached_property
    def file_names(self) -> dict[str, str]:
        """By population. They are those of its subfolder and of its exports."""
        return slugs(each.summary.population for each in self.populations)

    @cached_property
    def groups(self) -> dict[str, list[Saved]]:
        """Each group's populations, one for each hemisphere. A study without groups has one, with no name."""
        groups: dict[str, list[Saved]] = {}
        for each in self.populations:
            name, side = each.summary.population, each.summary.hemisphere
            group = "" if name in (side, "all") else name.removesuffix(f"-{side}") if side else name
            groups.setdefault(group, []).append(each)
        return groups

    @cached_property
    def regions(self) -> list[tuple[str, str]]:
        """As (hemisphere, region)."""
        summaries = (each.summary for each in self.populations)
        return list(dict.fromkeys((each.hemisphere, region) for each in summaries for region in each.regions))

    @cached_property
    def parcellation(self) -> Parcellation | None:
        return parcellation_for(self.summary.atlas, self.regions, self.annotations)

    @property
    def notes_on_places(self) -> list[str]:
        """What to know before trusting where a region is shown."""
        if self.parcellation is None:
            return []
        places = {each: self.parcellation.locate(*each) for each in self.regions}
        notes = [self.parcellation.note] if self.parcellation.note else []
        if missing := [region_label(*each) for each, place in places.items() if place is None]:
            notes.append(f"No place is known for {listing(missing)}.")
        if any(self.parcellation.is_on_either_side(*each) for each in self.regions):
            notes.append("Regions that name no hemisphere are put on the left.")
        return notes


def mean_edge_weights(template: np.ndarray) -> np.ndarray:
    """Of each region, to all others."""
    return (template.sum(axis=1) - template.diagonal()) / (len(template) - 1)


def view_shares(saved: Saved) -> dict[str, float]:
    """How much of the template's variance over edges each view's mean network accounts for (Pratt's measure)."""
    if saved.view_means is None:
        return {}
    template, means = to_edges(saved.template), np.ma.masked_invalid(to_edges(saved.view_means))
    patterns = (means - means.mean(axis=1)[:, None]).filled(0) / np.array(saved.summary.divisors)[:, None]
    parts = np.maximum(np.linalg.lstsq(patterns.T, template)[0] * (patterns @ template), 0)
    return dict(zip(saved.summary.views, (parts / parts.sum()).tolist(), strict=True)) if parts.sum() > 0 else {}


def measure_label(row: pd.Series) -> str:
    """Of a row of contrast.csv."""
    place, view = region_label(row["hemisphere"], row["region"]), row["view"]
    if row["kind"] == "edge":
        return f"{view} on the edge from the {place} to the {row['other_region']}"
    if row["kind"] == "asymmetry":
        return f"asymmetry of {place}" + f" {view}" * (view != "outcomes")
    return place if row["kind"] == "outcome" else f"{view} of the {place}"


def region_label(hemisphere: str, region: str) -> str:
    side, name = split_hemisphere(region)
    return f"{SIDES.get(side or hemisphere, '')} {name}".lstrip()
