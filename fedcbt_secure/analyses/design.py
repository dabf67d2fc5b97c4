"""What models need to know of the covariates, before any brain measure leaves: their scales, and that nobody is alone.

The guards on leverage and on lone hospitals are for studies without DP. They stop accidents, and prove nothing.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Check, Context, OwnSum, Run, Total, TotalOfOwnSums
from ..core.variables import Variable
from ..errors import ProtocolError
from ..learning.regression import inverse, ratio
from . import combat, norms
from .factors import Scales, scale_of
from .features import Features
from .formula import Formula, Training, quoted
from .least_squares import Regression
from .measures import Measures
from .models import models_of

# Under DP, each step narrows a declared range that is far wider than the data by a factor of about three.
_STEPS, _PRIVATE_STEPS, _REACH = 3, 6, 2.5
# An exact step is repeated only if a spread shrank to this share, and so kept too few digits.
_NARROWED = 0.3
_NO_FEATURES = Features("", lambda batch: np.empty((len(batch), 0)), np.empty(0, int))
_ALONE = (
    "Without DP, the study's sums would show one of this hospital's subjects, who is nearly alone in a category or far "
    "from everyone in a number. Look for a wrong value, merge rare levels, drop a term, use spline() for a cubic or "
    "bs(), or write a study with --epsilon."
)
_LONE_HOSPITAL = (
    "One hospital alone has some measure or subset of a model, so without DP the result would be that hospital's own. "
    "Leave it out of the model (--contrast-on edges, if the others hold matrices), or write a study with --epsilon."
)

Included = Callable[[Batch], Array] | None


class Design(Analysis):
    """Its result is each numeric covariate's centre and standard deviation, for `Formula.scaled`."""

    name = "design"
    is_essential = True

    @property
    def is_wanted(self) -> bool:
        settings = self.study.settings
        has_model = settings.compares_groups or settings.norms
        return bool(self._guarded or (self._numbers and has_model))

    def releases(self) -> list[Release]:
        study, count = self.study, len(self._numbers)
        what = "the mean and spread of each numeric covariate"
        releases = [Release(name="scales", what=what, values=2 * count + 1, steps=self._steps, weight=0.7)]
        for regression in self._regressions({}):
            what = "whether one of its subjects would stand out in a model"
            leverage = Release(name=f"{regression.name}: leverage", kind="own sum", what=what, values=1)
            releases += [*regression.design_releases(study), leverage]
        if count := self._modelled_count:
            what = "which of the models' measures and subsets it has"
            releases += [
                Release(name="own measures", kind="own sum", what=what, values=count),
                Release(name="holders", kind="total of own sums", what=what, values=count),
            ]
        return releases

    def run(self, context: Context) -> Run[Scales]:
        scales: Scales = {}
        for _ in range(self._steps):
            earlier, scales = scales, (yield from self._narrowed(scales))
            have_digits = all(scales[each.name][1] > _NARROWED * scale_of(each, earlier)[1] for each in self._numbers)
            if have_digits and not self.study.settings.is_private:
                break
        for regression in self._regressions(scales):
            yield from _require_company(regression, context)
        if self._modelled_count:
            yield from self._require_peers()
        return scales

    @property
    def _numbers(self) -> list[Variable]:
        return [each for each in self.study.variables.values() if not each.levels]

    @property
    def _steps(self) -> int:
        return (_PRIVATE_STEPS if self.study.settings.is_private else _STEPS) * bool(self._numbers)

    @cached_property
    def _guarded(self) -> list[tuple[Formula, Included, int]]:
        """All covariates together, as the first table has them, and each fit's own terms, subjects and scanners."""
        study, settings = self.study, self.study.settings
        if settings.is_private:
            return []
        guarded: list[tuple[Formula, Included, int]] = [(Formula.of(study), None, 1)] if study.variables else []
        guarded += [
            (each.formula, each.subset.included if each.subset.conditions else None, 1) for each in models_of(study)
        ]
        if settings.harmonise:
            guarded.append(((harmonised := combat.Model(study, {})).formula, harmonised.included, combat.MOST_SCANNERS))
        if settings.norms:
            guarded.append(((normed := norms.Model(study, {})).formula, normed.included, 1))
        if settings.predict in study.variables:
            guarded.append((Formula.of(study, quoted(settings.predict)), Training(), 1))
        return list({(frozenset(each[0].names), *each[1:]): each for each in guarded if each[0].width}.values())

    @cached_property
    def _modelled(self) -> list[tuple[Measures, Included]]:
        """Without DP: each model's subjects, and its measures but for the edges, which every hospital has."""
        study, settings = self.study, self.study.settings
        modelled: list[tuple[Measures, Included]] = [(each.measures, each.subset.included) for each in models_of(study)]
        if settings.norms:
            measures = Measures.parse(study, "regions" + " + outcomes" * bool(settings.outcomes))
            modelled.append((measures, norms.Model(study, {}).included))
        return [
            (Measures(study, tuple(block for block in measures.blocks if block.kind != "edge")), included)
            for measures, included in modelled
            if not settings.is_private
        ]

    @property
    def _modelled_count(self) -> int:
        return sum(1 + sum(measures.sizes) for measures, _ in self._modelled)

    def _require_peers(self) -> Run[None]:
        def rows(batch: Batch) -> list[Array]:
            blocks = []
            for measures, included in self._modelled:
                is_in = (included(batch) if included else np.ones(len(batch)))[:, None].astype(float)
                blocks += [is_in, is_in * np.isfinite(measures.values(batch))]
            return blocks

        count = self._modelled_count
        had = yield OwnSum(release="own measures", length=count, rows=rows, in_batches=True)
        holders = yield TotalOfOwnSums(release="holders", length=count, values=lambda own: np.sign(own[had]))
        if (holders.values.round() == 1).any():
            raise ProtocolError("lone-hospital", _LONE_HOSPITAL)

    def _regressions(self, scales: Scales) -> list[Regression]:
        return [
            Regression(f"terms {number}", _NO_FEATURES, formula.scaled(scales), included, sites)
            for number, (formula, included, sites) in enumerate(self._guarded, 1)
        ]

    def _narrowed(self, scales: Scales) -> Run[Scales]:
        numbers, reach = self._numbers, _REACH if self.study.settings.is_private else np.inf
        centres, spreads = np.array([scale_of(each, scales) for each in numbers]).T
        size = 2.5 * len(numbers) ** 0.5 + 1

        def rows(batch: Batch) -> list[Array]:
            values = np.column_stack([batch.variables[each.name] for each in numbers])
            standard = np.clip((values - centres) / spreads, -reach, reach)
            return [standard / size, (standard**2 - 1) / size, np.full((len(batch), 1), 0.3)]

        total = yield Total(release="scales", length=2 * len(numbers) + 1, rows=rows, in_batches=True)
        gain = size * 0.3 / max(total.values[-1], 3 * total.noise)
        (means, squares), noise = total.values[:-1].reshape(2, -1) * gain, total.noise * gain
        # The noise of the mean enters the variance too, and a spread that is too small would hide the data.
        variances = np.maximum(squares + 1 - means**2, 0) + noise * (1 + 2 * np.abs(means) + means**2) + 1e-6
        centres, spreads = centres + means * spreads, spreads * np.sqrt(variances)
        return {
            each.name: (float(np.clip(centre, each.low, each.high)), float(min(spread, each.high - each.low)))
            for each, centre, spread in zip(numbers, centres, spreads, strict=True)
        }


def _require_company(regression: Regression, context: Context) -> Run[None]:
    """A subject in a category of k people has a leverage of at least 1 / k."""
    design = yield from regression.design(context)
    inverted = inverse(design.gram[..., None])[0][..., 0]

    def rows(batch: Batch) -> Array:
        (site, terms), least_cell = design.centred(batch), batch.own.least_cell
        counts = design.own_counts(batch.own).round()
        # A hospital's own intercepts never leave it, so having few subjects in a model is no fault.
        leverage = ((terms @ inverted) * terms).sum(axis=1) + site @ ratio(counts > 2 * least_cell, counts)
        return (leverage[:, None] > 1 / max(least_cell - 1, 1) - 1e-6).astype(float)

    alone = yield OwnSum(release=f"{regression.name}: leverage", length=1, rows=rows, in_batches=True)
    yield Check(lambda own: bool(own[alone][0] > 0), ProtocolError("leverage", _ALONE))
