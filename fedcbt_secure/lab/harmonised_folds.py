"""Harmonising on one machine: every hospital's tables, and training and test subjects as a study sees them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..analyses.combat import Harmoniser
from ..core.admission import SCANNER
from ..core.policy import FEWEST_SUBJECTS
from ..core.settings import Settings
from ..data.subjects import Subjects
from ..errors import DataError
from ..results.harmonised import harmonised_populations, save_harmonised
from ..text import shown, slug
from .local_study import LocalStudy
from .sites import Sites


def with_scanners(sites: Sites, column: str) -> Sites:
    """The covariate `column` tells each hospital's scanners apart. A hospital without it has one."""
    if column not in sites.covariates:
        raise DataError(f"No subject carries {shown(column)}. Give the scanners among the subjects' covariates.")

    def renamed(part: Subjects) -> Subjects:
        return replace(part, covariates={SCANNER if name == column else name: x for name, x in part.covariates.items()})

    holdings = {site: {name: renamed(part) for name, part in held.items()} for site, held in sites.holdings.items()}
    return replace(sites, holdings=holdings)


def save_each_hospital(local: LocalStudy, harmoniser: Harmoniser, folder: Path) -> None:
    names = list(map(slug, local.hospitals))
    if len(set(map(str.casefold, names))) < len(names):
        names = [f"{number + 1}-{name}" for number, name in enumerate(names)]
    for hospital, name in zip(local.hospitals.values(), names, strict=True):
        save_harmonised(harmoniser, hospital.groups, hospital.gate.own, folder / name)


def fold_of(sites: Sites, split: tuple[int, int, int], harmonising: Settings | None) -> tuple[Sites, Sites]:
    """Test subjects are the holdout of a study, so they get the parameters of their hospital's other subjects."""
    training, test = sites.fold(*split)
    if harmonising is None:
        return training, test
    kept = (name for name in harmonising.__struct_fields__ if name.startswith("harmonise"))
    settings = {name: getattr(harmonising, name) for name in (*kept, "covariates", "levels", "ranges")}
    local = LocalStudy(sites, Settings(method="direct", view_means=False, **settings), least_subjects=FEWEST_SUBJECTS)
    names, panels, holdings = [each.name for each in sites.populations], local.study.panels, {}
    for site, hospital in local.hospitals.items():
        for place, group in enumerate(hospital.groups):
            tested = [who for each in panels for who in test.holdings[site][names[each.populations[place]]].ids]
            hospital.groups[place] = replace(group, is_held_out=np.isin(group.ids, tested))
    harmoniser = local.run_unmasked().results["combat"]
    for (site, hospital), gate in zip(local.hospitals.items(), local.gates, strict=True):
        populations = harmonised_populations(harmoniser, hospital.groups, gate.own)
        holdings[site] = {name: populations[index] for index, name in enumerate(names)}
    return replace(sites, holdings=holdings).fold(*split)
