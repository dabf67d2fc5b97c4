"""How far the finished templates are from the subjects: the mean Frobenius distance (FD) to each of their views."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Run, Total
from ..learning.median import gaps_and_distances
from .networks import Networks

Subset = Literal["training", "holdout"]
# A row holds the gap from a usual root-mean-square distance, so that under DP few rows are clipped.
_USUAL, _COUNT_WEIGHT = 0.65, 0.5
_METHODS = ("direct", "dgn")


class Scores(Analysis):
    """Its result maps 'training' and 'holdout' to each population's FD by method, and 'noise' to their error.

    Under DP only the holdout is scored, since a score costs budget.
    """

    name = "scores"
    needs = ("template",)

    @property
    def is_wanted(self) -> bool:
        return bool(self._subsets)

    def releases(self) -> list[Release]:
        study = self.study
        return [
            Release(
                name=subset,
                what=f"the distance from each finished template to its {subset} subjects",
                values=len(study.groups) * (len(_METHODS) + 1),
                steps=len(study.panels),
                weight=0.2,
                seconds=2e-5 + 1e-8 * study.largest_network,
            )
            for subset in self._subsets
        ]

    def run(self, context: Context) -> Run[dict[str, Any]]:
        scores: dict[str, Any] = {"noise": 0.0}
        for subset in self._subsets:
            scores[subset] = {}
            for index, panel in enumerate(self.study.panels):
                templates = [templates_of(context.results, population) for population in panel.populations]
                total = yield self._query(context.results["scaling"], subset, index, templates)
                for population, own, (*sums, count) in zip(panel.populations, templates, total.values, strict=True):
                    subjects = max(count, 2 * total.noise) / _COUNT_WEIGHT
                    distances = (
                        np.maximum(_USUAL + np.divide(sums, subjects or np.nan), 0) * (2 * panel.edge_count) ** 0.5
                    )
                    scores[subset][population] = dict(zip(own, distances.tolist(), strict=False)) if subjects else {}
                    scores["noise"] = max(scores["noise"], total.noise / (subjects or 1))
        return scores

    @property
    def _subsets(self) -> list[Subset]:
        settings = self.study.settings
        # Beside a predictor, the templates have too little of the budget for a score to tell anything.
        has_holdout = bool(settings.holdout) and not (settings.is_private and settings.predict)
        wanted: dict[Subset, bool] = {"training": not settings.is_private, "holdout": has_holdout}
        return [subset for subset, is_wanted in wanted.items() if is_wanted]

    def _query(self, networks: Networks, subset: Subset, panel: int, templates: list[dict[str, Array]]) -> Total:
        def rows(batch: Batch) -> Array:
            edges, weights = networks.edges(batch, panel), networks.view_weights[batch.group]
            rows = np.zeros((len(batch), len(_METHODS) + 1))
            for place, template in enumerate(templates[batch.group].values()):
                distances = gaps_and_distances(template, edges)[1]
                rows[:, place] = np.nan_to_num(distances - _USUAL) @ weights
                rows[:, -1] = _COUNT_WEIGHT * np.isfinite(distances) @ weights
            return rows

        return Total(
            release=subset, length=len(_METHODS) + 1, rows=rows, by_group=True, subjects=subset, in_batches=True
        )


def templates_of(results: Mapping[str, Any], population: int) -> dict[str, Array]:
    """A population's templates [E] by method: the direct one and, if a DGN drew one, that."""
    drawn = results.get("drawing", {}).get(population)
    return {"direct": results["template"][population].template} | ({} if drawn is None else {"dgn": drawn.template})
