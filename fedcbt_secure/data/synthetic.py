"""Synthetic subjects that behave like FreeSurfer output: regional profiles, site effects, two groups."""

from typing import Annotated

import numpy as np

from ..arguments import Between, Seed, checked
from .atlases import ATLASES
from .subjects import Subjects, check_limits, numbered

Effect = Annotated[float, Between(-100, 100)]

# Log-normal measures: the typical value; the logarithm's standard deviations between regions, between subjects and
# within a subject; and the correlation of the regional profile with the region's size.
_MEASURES = {
    "thickness": (2.6, 0.14, 0.05, 0.06, -0.1),
    "area": (2200.0, 0.75, 0.10, 0.12, 1.0),
    "volume": (6500.0, 0.75, 0.11, 0.13, 0.97),
    "thicknessstd": (0.62, 0.17, 0.08, 0.11, 0.0),
    "meancurv": (0.13, 0.11, 0.06, 0.09, 0.0),
    "curvind": (4.5, 0.75, 0.25, 0.35, 0.92),
    "gauscurv": (0.04, 0.22, 0.20, 0.30, -0.2),
    "foldind": (42.0, 0.80, 0.25, 0.35, 0.9),
}


@checked()
def synthetic_hospitals(
    hospitals: Annotated[int, Between(1, 10_000)] = 3,
    subjects: int = 40,
    *,
    regions: int = 34,
    views: int = 4,
    site_effect: Effect = 0.4,
    group: Annotated[int, Between(0, 100)] = 0,
    group_effect: Effect = 0.8,
    seed: Seed = 0,
) -> list[Subjects]:
    """One `Subjects` for each of the `hospitals`, of so many `subjects`, `regions` and `views`.

    All are drawn from the population that `seed` defines. `site_effect` and `group_effect` are in units of the spread
    within a subject. `group` 1 differs from group 0 in its first three regions, and shares its sites' effects.

    Example: `synthetic_hospitals(3, 100, views=2)`
    """
    check_limits(subjects, regions, views)
    typical, between_regions, between_subjects, within, follows = np.resize(list(_MEASURES.values()), (views, 5)).T
    world = np.random.default_rng([seed, 0])
    size = world.uniform(-1.7, 1.7, (regions, 1))
    profile = follows * size + np.sqrt(1 - follows**2) * world.normal(size=(regions, views))
    centre = np.log(typical) + between_regions * profile
    centre[:3] += group * group_effect * within
    atlas = next((name for name, members in ATLASES.items() if len(members) == regions), "custom")
    names = list(_MEASURES)[:views] if views <= len(_MEASURES) else numbered("view", views)

    def at_site(site: int) -> Subjects:
        scanner = site_effect * within * np.random.default_rng([seed, 1, site]).normal(size=(regions, views))
        people = np.random.default_rng([seed, 2, site, group])
        shared = people.normal(size=(subjects, regions, 1))
        own = follows * shared + np.sqrt(1 - follows**2) * people.normal(size=(subjects, regions, views))
        overall = between_subjects * people.normal(size=(subjects, 1, views))
        return Subjects.from_measures(
            np.exp(centre + scanner + overall + within * own),
            regions=ATLASES.get(atlas),
            views=names,
            ids=[f"synthetic-{site}-{group}-{number}" for number in range(subjects)],
            atlas=atlas,
        )

    return [at_site(site) for site in range(hospitals)]
