"""The peer of `training.py flower`: Flower's SecAgg+ around Opacus, which adds the whole noise at each site.

It gets our model, our standardised inputs for free, all of epsilon for its rounds, and a grid of settings. SecAgg+
only rounds a sum, so the grid adds up in the clear, and real rounds are run for their time alone.
"""

import logging
import time
from functools import cache
from itertools import product
from typing import NamedTuple

import flower
import numpy as np
import torch
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer

from fedcbt_secure.analyses.predict import Trained, predictor_of
from fedcbt_secure.core.batches import Batch
from fedcbt_secure.lab.bench import Case
from fedcbt_secure.learning.optimiser import Adam, warm_up_and_decay
from fedcbt_secure.learning.predictors import Examples

SAMPLE_RATE = 0.5


class Setting(NamedTuple):
    """`clip` is a multiple of ours."""

    rounds: int
    learning_rate: float
    clip: float


GRID = [Setting(*each) for each in product((30, 100), (0.004, 0.008, 0.016), (0.4, 1.0))]


@cache
def noise_multiplier(epsilon: float, rounds: int) -> float:
    return get_noise_multiplier(
        target_epsilon=epsilon, target_delta=1e-5, sample_rate=SAMPLE_RATE, steps=rounds, accountant="prv"
    )


def peer_weights(exact: Trained, sites: list[Batch], setting: Setting, epsilon: float) -> np.ndarray:
    """`exact` is a study without DP, which lends its model and inputs."""
    learner, random = exact.fit.learner, np.random.default_rng()
    noise = noise_multiplier(epsilon, setting.rounds)
    examples = [learner._examples(each) for each in sites]
    features, edges = (
        np.concatenate([each.features for each in examples]),
        np.concatenate([e.edges() for e in examples]),
    )
    targets, model = np.concatenate(list(map(exact.target.of, sites))), predictor_of(learner.study)
    weights, adam = learner.initial_weights(), Adam.start(learner.size)
    for done in range(setting.rounds):
        sample = random.random(len(targets)) < SAMPLE_RATE
        rows = model.gradients(weights, Examples(features[sample], edges[sample].copy), targets[sample])[1]
        total = 1 / np.maximum(np.linalg.norm(rows, axis=1), setting.clip * model.slope) @ rows
        move, adam = adam.step(-total - random.normal(0, noise * len(sites) ** 0.5, len(total)))
        weights = (weights + move * setting.learning_rate * warm_up_and_decay(done, setting.rounds)).astype(np.float32)
    return weights


def seconds_a_round(exact: Trained, sites: list[Batch]) -> float:
    """All parties' CPU time: each site's gradients and Opacus step, and one sum by Flower's own workflow."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    flower.TaskIdentity.run_id = flower.TaskIdentity.node_id = flower.TaskIdentity.task_id = 1
    learner, times = exact.fit.learner, []
    weights = torch.nn.Parameter(torch.zeros(learner.size))
    optimiser = DPOptimizer(
        torch.optim.SGD([weights], lr=0), noise_multiplier=1, max_grad_norm=1, expected_batch_size=1
    )
    for _ in range(3):
        began = time.process_time()
        for site in sites:
            optimiser.zero_grad()
            weights.grad_sample = torch.tensor(learner.gradients(exact.fit.weights, site.take(slice(0, None, 2)))[1])
            optimiser.pre_step()
        at_sites = time.process_time() - began
        times.append(at_sites + flower.flower_sum(Case("pairwise", len(sites), learner.size))["cpu_seconds"])
    return min(times)
