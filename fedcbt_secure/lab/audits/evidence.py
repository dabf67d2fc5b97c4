"""Who is in a sum? Likelihood ratios for candidates whose data the attacker holds.

A sum is modelled as half of all candidates' rows, plus or minus half of each, plus noise. With a
Gaussian prior on the signs, each candidate's log-likelihood ratio has a closed form.
"""

from collections.abc import Sequence

import numpy as np

from ...core.study import Study
from ...data.subjects import Subjects
from ...statistics import Holding
from ...statistics.private.gradient import Gradient
from ...statistics.update import Update
from .transcript import Exchange


def likelihood_ratios(rows: np.ndarray, residual: np.ndarray, ridges: np.ndarray) -> np.ndarray:
    """[ridges, candidates], from rows [candidates, d] and the sum less its expectation [d].

    A ridge is four times the noise's variance.
    """
    values, vectors = np.linalg.eigh((rows @ rows.T).astype(np.float64))
    values, projected = np.maximum(values, 0), vectors.T @ (rows @ residual)
    shrink = 1 / (values + ridges[:, None])
    unexplained = (ridges[:, None] * shrink) @ (vectors**2).T
    return 4 * (shrink * projected) @ vectors.T / unexplained


def centred_within(rows: np.ndarray, parts: Sequence[Subjects]) -> np.ndarray:
    """Exactly half of each part is in, so what its candidates share says nothing about any of them."""
    blocks = np.split(rows, np.cumsum([len(part) for part in parts])[:-1])
    return np.concatenate([block - block.mean(axis=0) for block in blocks])


class Contributions:
    """What each candidate would add, on average, to a sum of a DP study. The attacker clips for itself."""

    def __init__(self, study: Study, candidates: Subjects) -> None:
        self._held = Holding(study, study.names[0], [candidates])

    def of(self, exchange: Exchange) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the opened sum, both in units of the sum's noise."""
        question, held = exchange.question, self._held
        everyone = np.arange(len(held.data[0]))
        batches = question.rows_of(held, everyone) if isinstance(question, Update | Gradient) else question.rows(held)
        rows = np.nan_to_num(np.concatenate(list(batches)))
        noise = held.study.noise_in_sum(question.name, question.step, len(exchange.answers))
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows * (question.release.sample_rate / noise / np.maximum(1, lengths)), exchange.total / noise
