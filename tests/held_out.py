"""Excess FD on held-out subjects, for the quality tests and the quality benchmark."""

import numpy as np

from fedcbt_secure import simulate
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.learning.median import geometric_median
from fedcbt_secure.learning.scaled import Scaled
from fedcbt_secure.learning.scores import frobenius_distances


def split(subjects, each, seed):
    """Three hospitals of `each` random subjects, and up to 300 others."""
    order = np.random.default_rng(seed).permutation(len(subjects))
    return [subjects.take(rows) for rows in order[: 3 * each].reshape(3, each)], subjects.take(order[3 * each :][:300])


def excess_of(templates, hospitals, test, divisors):
    floor, test = geometric_median(Scaled(pooled(hospitals), divisors)), Scaled(test, divisors)
    distances = np.array([frobenius_distances(template, test).mean() for template in (*templates, floor)])
    return 100 * (distances[:-1] / distances[-1] - 1)


def excess_percent(subjects, each, seed, **settings):
    """Of the study's template, in the units that the study released."""
    hospitals, test = split(subjects, each, seed)
    result = simulate(hospitals, seed=seed, **settings).only
    return excess_of([to_edges(result.template)], hospitals, test, result.divisors)[0]
