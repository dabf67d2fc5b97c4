"""Excess FD on held-out subjects with default settings, and how true the reported DP noise is.

Name some of exact, private, networks and noise as arguments to run only those.
"""

import sys
from functools import cache

import harness

import numpy as np
from held_out import excess_percent, split
from networks import functional, tractography

from fedcbt_secure import Settings, Sites, Subjects, read
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.median import geometric_median
from fedcbt_secure.learning.scaled import Scaled, study_divisors
from fedcbt_secure.learning.scores import correlation
from fedcbt_secure.results.records import result_of

SEEDS = range(5)
CUTS = {
    "31 x 6": ("dkt_6measures", {"hemisphere": "lh"}),
    "31 x 1": ("dkt_6measures", {"hemisphere": "lh", "views": "thickness"}),
    "34 x 3": ("fs6_desikan", {"hemisphere": "lh"}),
    "74 x 3": ("fs6_destrieux", {"hemisphere": "lh"}),
    "148 x 3": ("fs6_destrieux", {"hemisphere": "whole"}),
}
# Release 0.2.0's means at epsilon 1 and 4. Today's may be 1.25 times as large.
EARLIER = {
    "31 x 6": (0.39, 0.05),
    "31 x 1": (1.2, 0.23),
    "34 x 3": (0.43, 0.07),
    "74 x 3": (1.1, 0.15),
    "148 x 3": (1.9, 0.24),
}
NETWORKS = {
    "tractography, 40 regions, 5% dense": lambda seed: tractography(
        600, 40, density=0.05, tail=3, variation=0.5, seed=seed
    ),
    "tractography, 68 regions, 15% dense": lambda seed: tractography(600, 68, density=0.15, tail=2, seed=seed),
    "tractography, 90 regions, 30% dense": lambda seed: tractography(600, 90, density=0.3, tail=1.5, seed=seed),
    "tractography, 200 regions, 5% dense": lambda seed: tractography(600, 200, density=0.05, tail=2, seed=seed),
    "tractography, 100 regions, 50% dense": lambda seed: tractography(600, 100, density=0.5, tail=1, seed=seed),
    "functional, 50 regions": lambda seed: functional(600, 50, seed=seed),
    "functional, 116 regions": lambda seed: functional(600, 116, times=200, seed=seed),
}


@cache
def abide(cut: str) -> Subjects:
    folder, options = CUTS[cut]
    return read(harness.ABIDE / folder, **options).subjects


def exact() -> None:
    for cut in CUTS:
        for method, most in (("dgn", 0.7), ("direct", 0.2)):
            worst = max(excess_percent(abide(cut), 35, seed, method=method) for seed in SEEDS)
            harness.target(f"{cut}, {method}, worst of 5 seeds, %", worst, at_most=most)
    for cut, seeds in (("31 x 6", SEEDS), ("31 x 1", range(2))):
        excess = [round(float(excess_percent(abide(cut), 35, seed, recipe="paper")), 1) for seed in seeds]
        print(f"       {cut}, the paper's recipe, %: {excess}")


def private() -> None:
    for cut, ceilings in EARLIER.items():
        for epsilon, most in zip((1, 4), ceilings, strict=True):
            mean = np.mean([excess_percent(abide(cut), 100, seed, epsilon=epsilon) for seed in range(12)])
            harness.target(f"{cut}, epsilon {epsilon}, mean of 12, %", mean, at_most=1.25 * most)


def networks() -> None:
    for name, drawn in NETWORKS.items():
        worst = max(excess_percent(drawn(seed), 100, seed, epsilon=4) for seed in SEEDS)
        harness.target(f"{name}, epsilon 4, worst of 5, %", worst, at_most=3)


def reported_over_true(cut: str, epsilon: float, seed: int) -> tuple[float, float, bool]:
    """The ratio of the errors; the template's correlation with the exact one; and whether it was called noise."""
    hospitals, _ = split(abide(cut), 100, seed)
    truth = geometric_median(Scaled(pooled(hospitals), study_divisors(hospitals)))
    local = LocalStudy(Sites.of(hospitals), Settings(epsilon=epsilon))
    result = result_of(local.study, local.run()).only
    template, privacy = to_edges(result.template), result.record.privacy
    error = np.sqrt(np.mean((template - truth) ** 2))
    return privacy.template_error / error, correlation(template, truth), privacy.is_noise


def noise() -> None:
    runs = []
    for cut in ("31 x 6", "31 x 1", "74 x 3"):
        for epsilon in (0.1, 0.25, 0.5, 1, 4, 8):
            runs += [reported_over_true(cut, epsilon, seed) for seed in SEEDS]
            ratio = np.median([each[0] for each in runs[-len(SEEDS) :]])
            name = f"{cut}, epsilon {epsilon}, factor between reported and true error, median of 5"
            harness.target(name, max(ratio, 1 / ratio), at_most=1.5)
    ratios, likeness, is_noise = map(np.array, zip(*runs, strict=True))
    within = np.mean(np.abs(np.log(ratios)) < np.log(1.5))
    print(f"       single runs: {within:.0%} within 1.5, from {ratios.min():.2f} to {ratios.max():.2f}")
    print(f"       best correlation of a template called noise: {likeness[is_noise].max():.2f}")
    harness.target("worst correlation of any other", likeness[~is_noise].min(), at_least=0.6)


if __name__ == "__main__":
    for part in (exact, private, networks, noise):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
    harness.finish()
