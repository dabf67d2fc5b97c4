"""ComBat: all hospitals fit one linear model, and each then removes its own scanners' shifts and scales."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ..core.batches import Batch, Own
from ..core.mechanism import plain_sum
from ..core.plan import Release
from ..core.queries import Analysis, Array, Check, Context, Outer, OwnSum, Run, Total, TotalOfOwnSums
from ..core.study import Study
from ..data.subjects import Subjects
from ..errors import ProtocolError, SettingsError
from ..learning.combat import Effects, Pooled
from ..learning.regression import ratio
from ..text import listing
from .factors import Scales
from .features import Features
from .formula import Formula, Training, group_named
from .least_squares import Regression

MOST_SCANNERS, _LEAST_SUBJECTS = 16, 3
# Of a feature whose view has size 1. Less than this is the rounding of the sums.
_LEAST_VARIANCE = 1e-12
_SCANNERS = (
    f"Harmonising takes up to {MOST_SCANNERS} scanners at a hospital, each with at least {_LEAST_SUBJECTS} subjects to "
    "estimate it from; the holdout and those outside --harmonise-group do not count. Check --scanner-column, merge "
    "scanners, or leave a small one out with --exclude."
)


@dataclass(frozen=True, eq=False)
class Model:
    """What is harmonised, which effects are kept, and from whom the scanners are estimated."""

    study: Study
    scales: Scales

    @cached_property
    def formula(self) -> Formula:
        text = self.study.settings.harmonise_formula or ""
        return Formula.of(self.study, text, groups=self.included.group is None).scaled(self.scales)

    @cached_property
    def included(self) -> Training:
        return Training(group_named(self.study, self.study.settings.harmonise_group))

    @property
    def is_on_edges(self) -> bool:
        return self.study.settings.harmonise_on == "edges"

    def size(self, panel: int) -> int:
        """The features of one view."""
        return self.study.panels[panel].edge_count if self.is_on_edges else len(self.study.panels[panel].regions)

    def values(self, panel: int, batch: Batch) -> Array:
        subjects = batch.subjects(panel)
        return (subjects.edges() if self.is_on_edges else subjects.values).reshape(len(batch), -1).astype(np.float64)

    def moments(self, panel: int, pooled: Pooled, scanners: int, batch: Batch) -> Outer:
        """Rows that add up to what `Effects.of` takes."""
        standard = pooled.standard(self.formula.rows(batch), self.values(panel, batch))
        is_present, standard = np.isfinite(standard), np.nan_to_num(standard)
        is_in = (batch.scanners[:, None] == np.arange(scanners)) & self.included(batch)[:, None]
        return Outer(is_in, np.hstack([is_present, standard, standard**2]))


@dataclass(frozen=True, eq=False)
class Harmoniser:
    """The `pooled` fit of each panel. `moments` gives a hospital's own, for a panel."""

    model: Model
    pooled: Sequence[Pooled]
    moments: Callable[[Own, int], Array]
    confounded: tuple[str, ...] = ()

    @classmethod
    def at_hospital(cls, model: Model, pooled: Sequence[Pooled], groups: Sequence[Batch]) -> Self:
        """From a stored fit, and the subjects that the hospital had in the study."""
        scanners = 1 + max(group.scanners.max(initial=0) for group in groups)

        def moments(_: Own, panel: int) -> Array:
            batches = (batch for group in groups for batch in group.split(len(pooled[panel].spread)))
            return np.sum([plain_sum([model.moments(panel, pooled[panel], scanners, each)]) for each in batches], 0)

        return cls(model, pooled, moments)

    def harmonised(self, batch: Batch, panel: int) -> Subjects:
        model, pooled, views = self.model, self.pooled[panel], len(self.model.study.views)

        def effects() -> Effects:
            return Effects.of(self.moments(batch.own, panel).reshape(-1, 3, len(pooled.spread)), views)

        own = batch.own.once((self, panel), effects)
        values = own.removed(pooled, batch.scanners, model.formula.rows(batch), model.values(panel, batch))
        values = values.reshape(len(batch), views, -1).astype(np.float32 if model.is_on_edges else np.float64)
        return replace(batch.subjects(panel), values=values, morphological=not model.is_on_edges)


class Combat(Analysis):
    """Its result is a `Harmoniser`. Settings refuse it under DP."""

    name = "combat"
    is_essential = True

    @property
    def is_wanted(self) -> bool:
        return self.study.settings.harmonise

    @property
    def numbers(self) -> int:
        return sum(len(each.features) * (each.width + 2) for each in _regressions(Model(self.study, {}), 1))

    @property
    def needs_measures(self) -> bool:
        return not Model(self.study, {}).is_on_edges

    def releases(self) -> list[Release]:
        study, model, most = self.study, Model(self.study, {}), MOST_SCANNERS
        _require_group(study, model)
        releases = [
            Release(name="scanners", kind="own sum", what="each scanner's number of subjects", values=2 * most + 2),
            Release(name="most scanners", kind="total of own sums", what="how many scanners it has", values=most),
        ]
        for each in _regressions(model, most):
            count, what = len(each.features), "each scanner's shift and scale"
            releases += [
                *each.features.releases(study, 0),
                *each.releases(study),
                Release(name=f"{each.name}: means", what="each measure's mean, for harmonising", values=count),
                Release(name=f"{each.name}: effects", kind="own sum", what=what, values=3 * most * count),
            ]
        return releases

    def run(self, context: Context) -> Run[Harmoniser]:
        model = Model(self.study, context.results.get("design", {}))
        scanners = yield from _most_scanners(model)
        fits, kept, confounded = [], [], set[str]()
        for panel, regression in enumerate(_regressions(model, scanners)):
            pooled, has_slope = yield from _pooled(regression, context)
            rows, length = partial(model.moments, panel, pooled, scanners), 3 * scanners * len(pooled.spread)
            kept.append((yield OwnSum(release=f"{regression.name}: effects", length=length, rows=rows)))
            fits.append(pooled)
            confounded |= set(np.repeat(model.formula.names, model.formula.widths or 0)[~has_slope])
        return Harmoniser(model, fits, lambda own, panel: own[kept[panel]], tuple(sorted(confounded)))


def _regressions(model: Model, scanners: int) -> list[Regression]:
    regressions, formula = [], model.formula
    for panel in range(len(model.study.panels)):
        name, blocks = f"harmonising {panel + 1}", np.arange(len(model.study.views)).repeat(model.size(panel))
        features = Features(name, partial(model.values, panel), blocks)
        regressions.append(Regression(name, features, formula, model.included, scanners))
    return regressions


def _require_group(study: Study, model: Model) -> None:
    if model.included.group is None:
        return
    group = study.groups[model.included.group]
    if lacking := [name for name in study.names if group not in study.coverage.groups_of[name]]:
        raise SettingsError(
            f"Scanners are to be estimated from the group {listing([group])}, which {listing(lacking)} do not hold. "
            "Leave those hospitals out, or drop --harmonise-group."
        )


def _most_scanners(model: Model) -> Run[int]:
    """At any one hospital. It sizes the own sums."""

    def rows(batch: Batch) -> Outer:
        places = np.minimum(batch.scanners, MOST_SCANNERS)[:, None] == np.arange(MOST_SCANNERS + 1)
        return Outer(np.column_stack([np.ones(len(batch)), model.included(batch)]), places)

    kept = yield OwnSum(release="scanners", length=2 * MOST_SCANNERS + 2, rows=rows)

    def is_unfit(own: Own) -> bool:
        everyone, included = own[kept].reshape(2, -1)
        return bool(everyone[-1] or (included[everyone > 0] < _LEAST_SUBJECTS).any())

    yield Check(is_unfit, ProtocolError("scanners", _SCANNERS))
    total = yield TotalOfOwnSums(
        release="most scanners", length=MOST_SCANNERS, values=lambda own: np.sign(own[kept][:MOST_SCANNERS])
    )
    return int((total.values > 0.5).sum())


def _pooled(regression: Regression, context: Context) -> Run[tuple[Pooled, Array]]:
    """With whether each column [P] varies within some scanner, and so has a slope."""
    regression = replace(regression, features=(yield from regression.features.standardised(context)))
    fit, features = (yield from regression.fit(context)), regression.features
    sums = fit.sums

    def rows(batch: Batch) -> Array:
        sites, terms = regression.rows(batch)
        return np.nan_to_num(features.standard(batch) - terms @ sums.coefficients) * sites.sum(axis=1, keepdims=True)

    total = yield Total(release=f"{regression.name}: means", length=len(features), rows=rows)
    variances = ratio(sums.variances * sums.df_resid, sums.subjects)
    spread = np.sqrt(np.where(variances > _LEAST_VARIANCE, variances, 0)) * features.spreads
    intercept = features.centres + ratio(total.values, sums.subjects) * features.spreads
    return Pooled(intercept, fit.coefficients, spread), sums.inverse[0][..., 0].diagonal() > 0
