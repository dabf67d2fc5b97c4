import networkx as nx
import numpy as np
import pytest
from scipy import optimize, stats

from fedcbt_secure import Subjects, simulate, synthetic_hospitals
from fedcbt_secure.core import batches
from fedcbt_secure.data.subjects import to_edges, to_matrix
from fedcbt_secure.learning import scores
from fedcbt_secure.learning.loss import draw_targets
from fedcbt_secure.learning.median import geometric_median
from fedcbt_secure.learning.recipes import RECIPES
from fedcbt_secure.learning.scaled import Scaled, study_divisors

(SUBJECTS,) = synthetic_hospitals(1, 9, regions=7, views=3)
DIVISORS = study_divisors([SUBJECTS])
DATA = Scaled(SUBJECTS, DIVISORS)
VIEWS = (SUBJECTS.graphs() / DIVISORS).transpose(0, 3, 1, 2).reshape(-1, 7, 7)


def test_divisors_are_means_over_all_entries():
    np.testing.assert_allclose(DIVISORS, SUBJECTS.graphs().mean(axis=(0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(Subjects.from_graphs(SUBJECTS.graphs()).view_means(), SUBJECTS.view_means(), rtol=1e-5)


def test_distances_and_correlation_agree_with_numpy_and_scipy():
    template = to_edges(VIEWS.mean(axis=0))
    expected = np.linalg.norm(VIEWS - to_matrix(template), axis=(1, 2))
    np.testing.assert_allclose(scores.frobenius_distances(template, DATA).ravel(), expected, rtol=1e-5)
    assert scores.correlation(template, to_edges(VIEWS[0])) == pytest.approx(
        stats.pearsonr(template, to_edges(VIEWS[0]))[0]
    )


def test_the_floor_is_the_minimum_that_scipy_finds():
    found = optimize.minimize(lambda edges: np.linalg.norm(to_edges(VIEWS) - edges, axis=1).mean(), np.ones(21))
    np.testing.assert_allclose(geometric_median(DATA), found.x, atol=2e-3)


def test_topology_divergence_agrees_with_networkx():
    def centralities(matrix):
        graph = nx.from_numpy_array(matrix)
        measures = (
            dict(graph.degree(weight="weight")),
            nx.pagerank(graph, tol=1e-12),
            nx.eigenvector_centrality_numpy(graph, weight="weight"),
        )
        values = np.array([list(measure.values()) for measure in measures])
        return values / values.sum(axis=1, keepdims=True)

    template = VIEWS.mean(axis=0)
    expected = stats.entropy(np.mean([centralities(view) for view in VIEWS], axis=0), centralities(template), axis=1)
    np.testing.assert_allclose(
        scores.topology_divergence(to_edges(template), scores.mean_centralities(DATA, to_edges(template))),
        expected,
        rtol=1e-3,
    )


@pytest.mark.parametrize("count", [3, 11, 40])
def test_targets_are_distinct_and_uniform(count):
    random = np.random.default_rng(0)
    targets = np.concatenate([draw_targets(count, random) for _ in range(100)])
    assert all(len(set(row)) == min(11, count) for row in targets.tolist())
    assert stats.chisquare(np.bincount(targets.ravel(), minlength=count)).pvalue > 1e-3


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_is_the_same_whatever_the_memory_threads_or_row_order(monkeypatch, recipe):
    def losses(hospitals):
        return [
            each.validation_fd
            for each in simulate(hospitals, recipe=recipe, method="dgn", rounds=4).only.record.history
        ]

    hospitals = synthetic_hospitals(3, 40, regions=6, views=2)
    expected = losses(hospitals)
    monkeypatch.setattr(batches, "_KEPT_VALUES", 0)
    monkeypatch.setattr(batches, "_LARGEST_BATCH", 5)
    monkeypatch.setenv("FEDCBT_THREADS", "3")
    np.testing.assert_allclose(losses([each.take(slice(None, None, -1)) for each in hospitals]), expected, rtol=1e-4)
