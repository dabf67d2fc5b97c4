"""Training a Deep Graph Normalizer (DGN) for each population: a network that maps a subject's views to one template."""

from dataclasses import dataclass
from functools import cached_property, partial

import msgspec
import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Run, UnboundedTotal, is_positive
from ..core.study import Study
from ..learning.median import gap_to_distances, gaps_and_distances, percent_lost
from ..learning.network import Backward, Network, forward_on
from ..learning.optimiser import Adam, warm_up_and_decay
from ..learning.recipes import RECIPES, Recipe
from .networks import Networks
from .rounds import Fit, Learner, Models, Trainer, validating
from .template import Median

# Under DP, against about 1 for the direct template, from which the DGN's is drawn.
_WEIGHT = 4.0
# `auto` trains no DGN that must miss the direct template by more than this many percent of distance.
_MOST_PERCENT_LOST = 1.0


@dataclass(eq=False)
class DGNLearner(Learner):
    """Each subject's own views are its target. The `direct` template fills the input where it has no view at all."""

    network: Network
    networks: Networks
    panel: int
    direct: Array
    holders: tuple[str, ...]
    is_wanted: bool = True

    def __post_init__(self) -> None:
        self.size = self.network.size

    def initial_weights(self) -> Array:
        settings = self.networks.study.settings
        return self.network.initial_weights(settings.seed, as_published=not settings.is_private)

    def filled(self, edges: Array, batch: Batch) -> Array:
        """A missing edge is the weighted mean of the subject's other views, which leaves its target as it is."""
        if not (is_missing := np.isnan(edges)).any():
            return edges
        weights = self.closeness(batch)[..., None] * ~is_missing
        weight = weights.sum(axis=1, keepdims=True)
        others = (weights * np.nan_to_num(edges)).sum(axis=1, keepdims=True) / np.where(weight > 0, weight, 1)
        return np.where(is_missing, np.where(weight > 0, others, self.direct), edges).astype(np.float32)

    def forward(self, weights: Array, batch: Batch) -> tuple[Array, Array, Backward]:
        """The subjects' edges [n, V, E], their templates [n, E], and the way back to the weights."""
        edges = self.networks.edges(batch, self.panel)
        return edges, *forward_on(self.network, batch.own.device)(weights, self.filled(edges, batch))

    def gradients(self, weights: Array, batch: Batch) -> tuple[Array, Array]:
        edges, templates, backward = self.forward(weights, batch)
        gaps, distances = gaps_and_distances(templates[:, None], edges)
        closeness = self.closeness(batch)
        gradients = backward(-(closeness[:, None] @ gaps)[:, 0])
        # All have length 1, so no clip norm has to be learnt from the data.
        gradients /= np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1e-12)
        return _weighted_root_mean_square(distances, closeness), gradients

    def losses(self, weights: Array, batch: Batch) -> Array:
        edges, templates, _ = self.forward(weights, batch)
        return _weighted_root_mean_square(gaps_and_distances(templates[:, None], edges)[1], self.closeness(batch))

    def closeness(self, batch: Batch) -> Array:
        """[n, V]: Weiszfeld's weights. With them, the mean of perfect outputs is the geometric median of all views."""

        def compute(some: Batch) -> Array:
            distances = gaps_and_distances(self.direct, self.networks.edges(some, self.panel))[1]
            return np.nan_to_num(self.networks.view_weights[some.group] / np.maximum(distances, 1e-3)).astype("f")

        return batch.cached(self, compute, self.network.views)


def _weighted_root_mean_square(distances: Array, weights: Array) -> Array:
    return np.sqrt(np.nansum(distances**2 * weights, axis=1) / weights.sum(axis=1))


@dataclass(frozen=True, kw_only=True)
class LocalEpochs(Trainer):
    """The paper's rounds: each hospital runs its own AdamW, and `W + A U` takes the mean of their changes."""

    recipe: Recipe

    def releases(self, weight: float, seconds: float) -> list[Release]:
        subjects, round, validation = super().releases(weight, seconds)
        what = "the change that its own optimiser makes to the model's weights"
        return [subjects, msgspec.structs.replace(round, kind="unbounded total", what=what), validation]

    def _query(self, models: Models, done: int, share: float, rate: float) -> UnboundedTotal:
        def values(group: Batch) -> Array:
            scores = sum(
                self._validation_rows(models, batch, share).sum(axis=0)
                for batch in group.split(self.study.largest_network)
            )
            return np.concatenate([*self._changes(models, done, share, group), scores])

        def when_summed(group: Batch) -> None:
            """Build on this step from now on. After a restart it is taken again, which restores the optimisers."""
            states = _states(group)
            if done not in states:
                self._changes(models, done, share, group)
            states["kept"] = states.pop(done)

        return UnboundedTotal(
            release="round",
            length=self._length,
            values=values,
            by_group=True,
            subjects="training",
            when_summed=when_summed,
            if_idle=self._validation(models, share),
        )

    def _changes(self, models: Models, done: int, share: float, group: Batch) -> list[Array]:
        """In learning rates. A step changes the optimisers only once it is in the transcript."""
        from ..learning.loss import snl_gradient  # numba is slow to import

        settings, states, subjects = self.study.settings, _states(group), group.take(~validating(group, share))
        adams = list(states.get("kept") or (Adam.start(size, square_decay=0.999) for size in self.sizes))
        changes = [np.zeros(size) for size in self.sizes]
        for panel, (learner, weights) in enumerate(models[group.group]):
            assert isinstance(learner, DGNLearner)
            if weights is None or not len(subjects):
                continue
            random = np.random.default_rng([settings.seed, done, group.own.place, group.group, panel])
            forward, edges = forward_on(learner.network, group.own.device), partial(_edges, learner, subjects)
            view_weights = _view_weights(learner, subjects) if self.recipe.is_published else None
            for _ in range(settings.epochs):
                now = (weights + self._rate(done) * changes[panel]).astype(np.float32)
                gradient = snl_gradient(partial(forward, now), edges, len(subjects), random, view_weights)
                move, adams[panel] = adams[panel].step(-gradient)
                changes[panel] += move
        kept = states.get("kept", [])
        states.clear()
        states |= {"kept": kept, done: adams}
        return changes

    def _rate(self, done: int) -> float:
        return self.learning_rate * (1 if self.recipe.is_published else warm_up_and_decay(done, self.rounds))

    def _move(self, adam: Adam, mean: Array, done: int) -> tuple[Array, Adam]:
        return mean * self._rate(done), adam


def _states(group: Batch) -> dict[int | str, list[Adam]]:
    """A hospital's optimisers: those that it has 'kept', and those after the round that it last answered."""
    return group.own.once(("optimisers", group.group), dict)


def _edges(learner: DGNLearner, subjects: Batch, rows: Array) -> Array:
    batch = subjects.take(rows)
    return learner.filled(learner.networks.edges(batch, learner.panel), batch)


def _view_weights(learner: DGNLearner, subjects: Batch) -> Array:
    """The paper's: the largest of a hospital's mean edge weights over each view's. Zero for a view that it lacks."""
    means = np.ma.masked_invalid(learner.networks.view_means(subjects) / learner.networks.divisors).mean(axis=0)
    return np.ma.filled(means.max() / means, 0)


class Training(Analysis):
    """Its result maps each population that a DGN can fit to its `Fit`."""

    name = "training"
    needs = ("scaling", "template")

    @property
    def is_wanted(self) -> bool:
        return trains_dgn(self.study)

    def releases(self) -> list[Release]:
        return self._trainer.releases(_WEIGHT, sum(network.seconds for network in networks_of(self.study)))

    def run(self, context: Context) -> Run[dict[int, Fit]]:
        study, learners = self.study, {}
        for index, (panel, network) in enumerate(zip(study.panels, networks_of(study), strict=True)):
            for population in panel.populations:
                median = context.results["template"][population]
                can_fit = not may_fall_back(study) or (yield from _is_distance_like(median))
                holders = study.coverage.holders(population, context.hospitals)
                learners[population] = DGNLearner(
                    network, context.results["scaling"], index, median.template, holders, can_fit
                )
        by_group = list(zip(*(panel.populations for panel in study.panels), strict=True))
        fits = yield from self._trainer.run(context, [[learners[each] for each in group] for group in by_group])
        return {
            population: fit
            for populations, of_group in zip(by_group, fits, strict=True)
            for population, fit in zip(populations, of_group, strict=True)
            if fit.learner.is_wanted
        }

    def warm_up(self, device: str) -> None:
        small = Network(3, len(self.study.views), (2,), 1)
        templates, backward = forward_on(small, device)(small.initial_weights(0), np.ones((1, small.views, 3), "f"))
        backward(templates)
        self._trainer.warm_up()

    @cached_property
    def _trainer(self) -> Trainer:
        settings, recipe = self.study.settings, RECIPES[self.study.settings.recipe]
        is_as_published = recipe.is_published and not settings.is_private
        schedule = recipe.schedule if is_as_published else RECIPES["default"].schedule
        kind = partial(LocalEpochs, recipe=recipe) if is_as_published or settings.epochs > 1 else Trainer
        return kind(
            study=self.study,
            sizes=tuple(network.size for network in networks_of(self.study)),
            by_group=True,
            rounds=settings.rounds or schedule.rounds,
            learning_rate=settings.learning_rate or schedule.learning_rate,
            patience=schedule.patience,
            tolerance=schedule.tolerance,
        )


def trains_dgn(study: Study) -> bool:
    settings = study.settings
    return settings.method == "dgn" or (settings.method == "auto" and not (settings.is_private or settings.predict))


def may_fall_back(study: Study) -> bool:
    """Whether a DGN that cannot fit, or falls short, gives way to the direct template."""
    return (study.settings.method, study.settings.recipe) == ("auto", "default")


def networks_of(study: Study) -> list[Network]:
    """One for each panel."""
    recipe = RECIPES[study.settings.recipe]
    widths = tuple(study.settings.widths) or recipe.widths
    return [Network(len(panel.regions), len(study.views), widths, recipe.region_features) for panel in study.panels]


def _is_distance_like(median: Median) -> Run[bool]:
    return is_positive(
        "is-distance-like", lambda: _MOST_PERCENT_LOST - percent_lost(gap_to_distances(median.template), median.gap)
    )
