"""Every analysis that a study can hold, in the order in which they run. Nothing else can be asked of a hospital."""

import msgspec

from ..core.plan import CHARGED, Planned
from ..core.queries import Analysis
from ..core.study import Study
from ..core.variables import require_declared
from ..errors import SettingsError
from ..text import suggestion
from .combat import Combat
from .describe import Describe
from .design import Design
from .drawing import Drawing
from .linear import Linear
from .norms import Norms
from .predict import Predict, with_weights_counted
from .scaling import Scaling
from .scores import Scores
from .size import Size
from .template import Template
from .training import Training
from .view_means import ViewMeans

ANALYSES: list[type[Analysis]] = [
    Size,
    Design,
    Describe,
    Combat,
    Scaling,
    Template,
    ViewMeans,
    Linear,
    Norms,
    Training,  # from here on, a study without DP can lose a cohort
    Drawing,
    Scores,
    Predict,
]

_MOST_VALUES = 2**25


def planned(study: Study) -> Study:
    """The study with the plan that its settings ask for."""
    require_declared(study.settings.covariates, study.variables)
    study = with_weights_counted(study)
    known = [kind.name for kind in ANALYSES]
    for name in set(study.settings.analyses) - set(known):
        raise SettingsError(f"There is no analysis '{name}'. {suggestion(name, known)}")
    wanted = [analysis for kind in ANALYSES if (analysis := kind(study)).is_wanted]
    for place, analysis in enumerate(wanted):
        if not set(analysis.needs) <= {earlier.name for earlier in wanted[:place]}:
            raise TypeError(f"'{analysis.name}' needs an analysis that does not run before it. Move it in ANALYSES.")
    return msgspec.structs.replace(study, plan=tuple(map(_entry, wanted)))


def analyses_of(study: Study) -> list[Analysis]:
    """Those of the study's own plan, whatever else this release knows."""
    kinds = {kind.name: kind for kind in ANALYSES}
    return [kinds[each.name](study) for each in study.plan]


def _entry(analysis: Analysis) -> Planned:
    releases = tuple(release for release in analysis.releases() if release.steps)
    if len({release.name for release in releases}) < len(releases):
        raise TypeError(f"Two releases of '{analysis.name}' have one name, and so would share a part of the budget.")
    for release in releases:
        if analysis.study.settings.is_private and release.kind == "unbounded total":
            raise SettingsError(f"With DP, no hospital can release {release.what}: one subject's part has no bound.")
        if analysis.study.settings.is_private and release.kind in CHARGED and not release.weight > 0:
            raise TypeError(f"The release '{release.name}' of '{analysis.name}' needs a weight in the DP budget.")
        if release.values > _MOST_VALUES:
            raise SettingsError(
                f"A sum of {release.what} would have {release.values:,} values; the limit is {_MOST_VALUES:,}. "
                "Use a coarser atlas, or fewer views, groups or terms."
            )
    return Planned(
        name=analysis.name,
        version=analysis.version,
        # Rounded, so that every machine comes to the same fingerprint.
        releases=tuple(msgspec.structs.replace(each, weight=float(f"{each.weight:.5g}")) for each in releases),
        numbers=analysis.numbers,
        needs_measures=analysis.needs_measures,
    )
