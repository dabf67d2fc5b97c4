"""Linear models and their contrasts: ENIGMA's mega-analysis, with random effects and each hospital left out in turn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.batches import Own
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Run, Total, TotalOfOwnSums
from ..learning.estimates import Estimate
from ..learning.regression import ratio
from .factors import Scales
from .features import Features
from .formula import GROUP, Formula
from .least_squares import Fit, Regression
from .measures import Block
from .models import Contrast, Model, models_of
from .score_step import LEAST_SEEN, Estimates, ScoreStep, score_releases
from .variation import least_seen, variation_releases

# Under DP: the weight of all models together, and its parts. The templates' is about 1.
_WEIGHT, _FEATURES, _FITS, _VARIATION, _COUNTS, _CONTRASTS = 24.0, 0.05, 0.155, 0.02, 0.005, 0.79
_HEAVIEST = 1e4  # a hospital's weight, against the pooled effect's
# Random effects take six sums a measure, which three hospitals' three effects and three weights can be solved from.
_LEAST_FOR_RANDOM = 4
_FALLS = "which findings would not pass without it, and which effects it can estimate alone"


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """DerSimonian and Laird's, from the `hospitals` [F] that can estimate an effect alone. `cochran` is their Q."""

    estimate: Estimate
    tau2: Array
    cochran: Array
    hospitals: Array


@dataclass(frozen=True, eq=False)
class Tested:
    """Of standardised features. `falls` [F] counts the hospitals without which a finding does not pass."""

    contrast: Contrast
    estimate: Estimate
    random: RandomEffects | None = None
    falls: Array | None = None


@dataclass(frozen=True, eq=False)
class Fitted:
    """`subjects` [groups] were in the model, and `means` [groups, F] are adjusted to their covariates.

    DP noise hides how the `lost` numbers vary within hospitals. They confound, so nothing is then tested.
    """

    model: Model
    fit: Fit
    scales: Scales
    subjects: Array
    hospitals: int
    means: Array
    tests: list[Tested]
    lost: list[str]


class Linear(Analysis):
    """Its result is a `Fitted` for each model."""

    name = "linear"

    @cached_property
    def models(self) -> list[Model]:
        return models_of(self.study)

    @property
    def is_wanted(self) -> bool:
        return bool(self.models)

    @property
    def numbers(self) -> int:
        """For each measure: products, squares and a mean, and for a contrast of one row six sums of hospitals' own."""
        return sum(
            sum(model.measures.sizes) * (model.formula.width + 2 + 6 * sum(len(c.matrix) == 1 for c in model.contrasts))
            for model in self.models
        )

    @property
    def needs_measures(self) -> bool:
        """Beside edges, a hospital with matrices only lacks the regions."""
        kinds = [model.measures.families for model in self.models]
        return any("region" in own and "edge" not in own for own in kinds)

    def releases(self) -> list[Release]:
        study, releases = self.study, []
        tests = sum(len(model.contrasts) for model in self.models)
        for features in self._features.values():
            releases += features.releases(study, _WEIGHT * _FEATURES / len(self._features))
        for model in self.models:
            features, share = self._features[model.measures.blocks], _WEIGHT / len(self.models)
            regression, count = _regression(model, features, {}), len(features)
            what = "how many subjects of each group are in a model"
            releases += [
                Release(name=f"{model.name}: subjects", what=what, values=len(study.groups), weight=share * _COUNTS),
                *regression.releases(study, share * _FITS),
                *variation_releases(regression, share * _VARIATION) * study.settings.is_private,
                _of_own(f"{model.name}: means", "each measure's mean intercept", count + 2),
            ]
            for contrast in model.contrasts:
                name, rows = release_of(model, contrast), len(contrast.matrix)
                if epsilon := study.settings.epsilon:
                    releases += score_releases(name, regression, rows, epsilon, _WEIGHT * _CONTRASTS / tests)
                what = "the hospitals' own effects, weighted for random effects"
                releases += [
                    _of_own(f"{name}: falls", _FALLS, 2 * count),
                    _of_own(f"{name}: random effects", what, 4 * count, 2 * (rows == 1)),
                ]
        return releases

    def run(self, context: Context) -> Run[list[Fitted]]:
        standardised, results = {}, []
        for blocks, features in self._features.items():
            standardised[blocks] = yield from features.standardised(context)
        for model in self.models:
            results.append((yield from self._fitted(model, standardised[model.measures.blocks], context)))
        return results

    @cached_property
    def _features(self) -> dict[tuple[Block, ...], Features]:
        """Models of the same measures share their centres and spreads."""
        distinct = {model.measures.blocks: model.measures for model in self.models}
        return {
            blocks: each.features(f"measures {number}") for number, (blocks, each) in enumerate(distinct.items(), 1)
        }

    def _fitted(self, model: Model, features: Features, context: Context) -> Run[Fitted]:
        scales = context.results.get("design", {})
        regression = _regression(model, features, scales)
        counts = yield Total(
            release=f"{model.name}: subjects",
            length=1,
            rows=lambda batch: regression.rows(batch)[0],
            by_group=True,
            in_batches=True,
        )
        fit = yield from regression.fit(context)
        intercepts, hospitals = yield from _mean_intercepts(model, fit)
        seen, numbers = (yield from least_seen(fit.design, context)) if counts.noise else (1.0, [])
        tests, lost = [], numbers if seen < LEAST_SEEN else []
        for contrast in model.contrasts:
            name = release_of(model, contrast)
            step = ScoreStep(name, fit, contrast.matrix, context).run(min(seen, 1)) if counts.noise else None
            estimates = (yield from step) if step else _exact(fit, contrast.matrix)
            if lost:
                found = estimates.pooled
                unknown = np.zeros(len(features), bool)
                estimates = Estimates(Estimate.where(unknown, found.effects, found.covariance, found.df_resid))
            tests.append((yield from self._across_hospitals(model, fit, contrast, estimates)))
        means = _adjusted_means(model.formula, fit, intercepts, tests)
        return Fitted(model, fit, scales, np.maximum(counts.values[:, 0], 0).round(), hospitals, means, tests, lost)

    def _across_hospitals(self, model: Model, fit: Fit, contrast: Contrast, estimates: Estimates) -> Run[Tested]:
        name, pooled, families = release_of(model, contrast), estimates.pooled, model.measures.families.values()
        if not ((at := estimates.own) and (without := estimates.without)):
            return Tested(contrast, pooled)

        def standard(own: Own) -> Array:
            """[2, F]: effects and weights, relative to the pooled ones so that sums keep their digits. Zero if none."""
            estimate, can_test = at(own), self.study.coverage.can_test(self.study.names[own.place], contrast.groups)
            effects = ((estimate.effects[0] - pooled.effects[0]) / pooled.se).clip(-1e4, 1e4)
            weights = np.minimum(pooled.covariance[0, 0] / estimate.covariance[0, 0], _HEAVIEST)
            return np.nan_to_num([effects, weights]) * (can_test and _has_subjects(model, fit, own))

        def counts(own: Own) -> Array:
            found = pooled.findings(families)
            falls = found & ~without(own).findings(families) if found.any() else found
            return np.array([falls, own.once(name, lambda: standard(own))[1] > 0], float)

        total = yield TotalOfOwnSums(release=f"{name}: falls", length=2 * len(pooled.df_resid), values=counts)
        falls, hospitals = total.values.reshape(2, -1).round()
        if len(contrast.matrix) > 1 or not (are_enough := hospitals >= _LEAST_FOR_RANDOM).any():
            return Tested(contrast, pooled, None, falls)
        random = yield from _random_effects(
            name, pooled, hospitals * are_enough, lambda own: own.once(name, lambda: standard(own)) * are_enough
        )
        return Tested(contrast, pooled, random, falls)


def _regression(model: Model, features: Features, scales: Scales) -> Regression:
    return Regression(model.name, features, model.formula.scaled(scales), model.subset.included)


def _exact(fit: Fit, matrix: Array) -> Estimates:
    own_sums = fit.own_sums
    assert own_sums
    return Estimates(
        fit.sums.estimate(matrix),
        lambda own: own_sums(own).estimate(matrix),
        lambda own: (fit.sums - own_sums(own)).estimate(matrix),
    )


def _has_subjects(model: Model, fit: Fit, own: Own) -> bool:
    return not model.subset.conditions or fit.design.own_counts(own)[0] > 2 * fit.design.count_noise + 0.5


def _mean_intercepts(model: Model, fit: Fit) -> Run[tuple[Array, int]]:
    """[F] over the subjects who have each feature, and how many hospitals have subjects in the model."""

    def values(own: Own) -> Array:
        count = fit.design.own_counts(own)[0]
        present = fit.own_sums(own).subjects if fit.own_sums else count
        return np.append(present * fit.own_offsets(own)[0], [count, _has_subjects(model, fit, own)])

    total = yield TotalOfOwnSums(release=f"{model.name}: means", length=len(fit.features) + 2, values=values)
    return ratio(total.values[:-2], fit.sums.subjects if fit.own_sums else total.values[-2]), round(total.values[-1])


def _adjusted_means(formula: Formula, fit: Fit, intercepts: Array, tests: list[Tested]) -> Array:
    """[groups, F]. Under DP a contrast is better known than the fit was, so the means are made to agree with it."""
    design, coefficients = fit.design, fit.sums.coefficients
    overall = intercepts + design.means @ coefficients
    for tested in tests if design.count_noise else ():
        matrix = tested.contrast.matrix
        step = np.nan_to_num(tested.estimate.effects - matrix @ coefficients)
        coefficients = coefficients + np.linalg.pinv(matrix) @ step
    shifts = (formula.means_by_level(GROUP, design.means) - design.means) @ coefficients
    return fit.features.centres + (overall + shifts) * fit.features.spreads


def _random_effects(
    name: str, pooled: Estimate, hospitals: Array, standard: Callable[[Own], Array]
) -> Run[RandomEffects]:
    release, count = f"{name}: random effects", len(pooled.df_resid)

    def fixed(own: Own) -> Array:
        effects, weights = standard(own)
        return np.stack([weights, weights * effects, weights * effects**2, weights**2])

    total = yield TotalOfOwnSums(release=release, length=4 * count, values=fixed)
    weight, first, second, squares = total.values.reshape(4, count)
    cochran = np.maximum(second - ratio(first**2, weight), 0)
    tau2 = ratio(np.maximum(cochran - hospitals + 1, 0), (weight - ratio(squares, weight)) * (hospitals > 1))

    def random(own: Own) -> Array:
        effects, weights = standard(own)
        weights = weights * (1 + tau2) / (1 + weights * tau2)
        return np.stack([weights, weights * effects])

    total = yield TotalOfOwnSums(release=release, length=2 * count, values=random)
    weight, first = total.values.reshape(2, count)
    effects, covariance = pooled.effects + ratio(first, weight) * pooled.se, pooled.covariance * ratio(1 + tau2, weight)
    estimate = Estimate.where(hospitals > 0, effects, covariance, np.full(count, np.inf))
    return RandomEffects(estimate, tau2 * pooled.covariance[0, 0], cochran, hospitals)


def release_of(model: Model, contrast: Contrast) -> str:
    """What the names of a contrast's releases begin with."""
    return f"{model.name}: contrast {model.contrasts.index(contrast) + 1}"


def _of_own(name: str, what: str, values: int, steps: int = 1) -> Release:
    return Release(name=name, kind="total of own sums", what=what, values=values, steps=steps)
