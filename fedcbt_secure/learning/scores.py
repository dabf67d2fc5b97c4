"""How well a template represents subjects. Templates are edges [E]."""

import numpy as np

from ..data.subjects import to_matrix
from .median import gaps_and_distances
from .scaled import Scaled

Array = np.ndarray

CENTRALITIES = ("strength", "pagerank", "eigenvector")
_DAMPING = 0.85


def frobenius_distances(template: Array, data: Scaled) -> Array:
    """The distance from the template to each view of each subject: [S, V]. Missing edges count as the others do."""
    distances = np.concatenate(list(data.map(lambda edges: gaps_and_distances(template, edges)[1])))
    return distances.astype(np.float64) * (2 * len(template)) ** 0.5


def correlation(first: Array, second: Array) -> float:
    """Pearson's correlation over edges; zero if either is constant."""
    return cosine(first - first.mean(), second - second.mean())


def cosine(first: Array, second: Array) -> float:
    first, second = first.astype(np.float64), second.astype(np.float64)
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def centralities(edges: Array) -> Array:
    """[3, ..., R]: the `CENTRALITIES` of graphs [..., E] with absolute weights, each summing to 1."""
    graphs = to_matrix(np.abs(edges).astype(np.float64))
    regions = graphs.shape[-1]
    strength = graphs.sum(axis=-1)
    outgoing = strength[..., None, :]
    walk = np.divide(graphs, outgoing, out=np.full_like(graphs, 1 / regions), where=outgoing > 0)
    pagerank = np.linalg.solve(np.eye(regions) - _DAMPING * walk, np.ones((*strength.shape, 1)))[..., 0]
    eigenvector = np.abs(np.linalg.eigh(graphs)[1][..., -1])
    measures = np.stack([strength, pagerank, eigenvector]) + 1e-12
    return measures / measures.sum(axis=-1, keepdims=True)


def mean_centralities(data: Scaled, filler: Array) -> Array:
    """[3, R]: centralities averaged over subjects and views. `filler` [E] stands in for missing edges."""
    sums = data.map(lambda edges: centralities(np.where(np.isnan(edges), filler, edges)).mean(axis=2).sum(axis=1))
    return np.sum(list(sums), axis=0) / len(data)


def topology_divergence(template: Array, of_subjects: Array) -> Array:
    """KL(subjects' mean centralities || the template's), in nats, for each of `CENTRALITIES`."""
    return (of_subjects * np.log(of_subjects / centralities(template))).sum(axis=1)
