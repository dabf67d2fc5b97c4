"""Each view's mean network, in its own units."""

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Run, Total
from .networks import Networks

# Under DP, a subject farther than this from the template (root mean square, in mean edge weights) weighs less.
_REACH, _COUNT_WEIGHT = 1.0, 0.3


class ViewMeans(Analysis):
    """Its result has [V, E] for each population. Each edge's mean is over the subjects who have it."""

    name = "view-means"
    needs = ("template",)

    @property
    def is_wanted(self) -> bool:
        """By default only without DP, where it costs no budget."""
        asked = self.study.settings.view_means
        return not self.study.settings.is_private if asked is None else asked

    @property
    def numbers(self) -> int:
        return len(self.study.views) * sum(population.edge_count for population in self.study.populations)

    def releases(self) -> list[Release]:
        study = self.study
        return [
            Release(
                name="mean",
                what="the sum of its subjects' networks in each view, and how many have each edge",
                values=len(study.groups) * 2 * study.largest_network,
                steps=len(study.panels),
                weight=0.8,
                seconds=2e-5 + 3e-8 * study.largest_network,
            )
        ]

    def run(self, context: Context) -> Run[dict[int, Array]]:
        networks: Networks = context.results["scaling"]
        means: dict[int, Array] = {}
        for index, panel in enumerate(self.study.panels):
            templates = [context.results["template"][population].template for population in panel.populations]
            means |= zip(panel.populations, (yield from self._means(networks, index, templates)), strict=True)
        return means

    def _means(self, networks: Networks, panel: int, templates: list[Array]) -> Run[list[Array]]:
        shape = len(self.study.views), len(templates[0])
        size = shape[0] * shape[1]
        gain, mark = ((1 - _COUNT_WEIGHT**2) / size) ** 0.5 / _REACH, _COUNT_WEIGHT / size**0.5

        def rows(batch: Batch) -> list[Array]:
            gaps = (networks.edges(batch, panel) - templates[batch.group].astype(np.float32)).reshape(len(batch), -1)
            is_there = gaps == gaps
            gaps[~is_there] = 0
            return [gaps * np.float64(gain), is_there * mark]

        total = yield Total(
            release="mean", length=2 * size, rows=rows, by_group=True, subjects="training", in_batches=True
        )
        sums, counts = total.values.reshape(-1, 2, *shape).swapaxes(0, 1) / np.array([gain, mark]).reshape(2, 1, 1, 1)
        if total.noise:  # one edge's count would drown, so each view's mean count serves
            counts = np.maximum(counts.mean(axis=2, keepdims=True), 2 * total.noise / mark / shape[1] ** 0.5)
        mean_gaps = sums / np.where(counts > 0.5, counts, np.nan)
        return [
            (template + gap) * networks.divisors[:, None] for template, gap in zip(templates, mean_gaps, strict=True)
        ]
