"""The DGN's template: the mean of those that the trained model draws for the subjects."""

from dataclasses import dataclass

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Proposal, Run, Total
from ..learning.average import Average
from ..learning.denoise import denoise, is_within_noise
from .training import DGNLearner, networks_of, trains_dgn

_WEIGHT, _COUNT_WEIGHT = 1.0, 0.2
# Under DP nearly all rows are then clipped, so no part of the budget is idle.
_OVERSIZE = 3.0


@dataclass(frozen=True, eq=False)
class Drawn:
    """`template` is [E]. `noise` is each edge's standard deviation before denoising, and zero without DP."""

    template: Array
    noise: float = 0.0


class Drawing(Analysis):
    """Its result maps each population that has a DGN to what was `Drawn`.

    A row holds the gap from the direct template, and a count. Both are weighted by the subject's closeness, as in a
    step towards the geometric median. Clipping shortens both, so the mean stays a mean.
    """

    name = "drawing"
    needs = ("training",)

    @property
    def is_wanted(self) -> bool:
        return trains_dgn(self.study)

    @property
    def numbers(self) -> int:
        return sum(population.edge_count for population in self.study.populations)

    def releases(self) -> list[Release]:
        study = self.study
        return [
            Release(
                name="template",
                what="the templates that the trained model draws for its subjects",
                values=len(study.groups) * (max(panel.edge_count for panel in study.panels) + 1),
                steps=len(study.panels),
                weight=_WEIGHT,
                seconds=max(network.seconds for network in networks_of(study)) / 2,
            )
        ]

    def run(self, context: Context) -> Run[dict[int, Drawn]]:
        drawn: dict[int, Drawn] = {}
        for panel in self.study.panels:
            if context.results["training"].keys() & set(panel.populations):
                drawn |= yield from self._draw(context, panel.populations, panel.edge_count)
        return drawn

    def _draw(self, context: Context, populations: tuple[int, ...], edge_count: int) -> Run[dict[int, Drawn]]:
        fits, medians = context.results["training"], context.results["template"]
        units = {each: medians[each].gap * edge_count**0.5 for each in populations}

        def rows(batch: Batch) -> Array:
            rows, population = np.zeros((len(batch), edge_count + 1)), populations[batch.group]
            if fit := fits.get(population):
                learner: DGNLearner = fit.learner
                _, templates, _ = learner.forward(fit.weights, batch)
                rows[:, :-1], rows[:, -1] = (templates - learner.direct) / units[population], _COUNT_WEIGHT
                rows *= learner.closeness(batch).sum(axis=1, keepdims=True) * medians[population].gap * _OVERSIZE
                rows[~np.isfinite(templates).all(axis=1)] = 0
            return rows

        total = yield Total(
            release="template", length=edge_count + 1, rows=rows, by_group=True, subjects="training", in_batches=True
        )
        drawn = {}
        for population, sums in zip(populations, total.values, strict=True):
            if population in fits and (count := max(sums[-1], 2 * total.noise)) > 0:
                unit = units[population] * _COUNT_WEIGHT / count
                template, noise = medians[population].template + sums[:-1] * unit, total.noise * unit
                drawn[population] = Drawn((yield from _denoised(template, noise)) if noise else template, noise)
        return drawn


def _denoised(edges: Array, noise: float) -> Run[Array]:
    """As the direct template is, and with no help from it, so that what the model misses shows."""
    noisy = Average.of(edges, np.full(len(edges), noise))
    return (yield Proposal("drawn", len(edges), lambda: denoise(noisy)[0], lambda each: is_within_noise(each, noisy)))
