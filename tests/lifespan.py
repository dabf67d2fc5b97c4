"""Synthetic people from 5 to 90, with curved means, spreads that change with age, and scanners that differ."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedcbt_secure import Subjects
from fedcbt_secure.data.atlases import ATLASES

DECLARED = {"ranges": "age=5:90 years", "levels": "sex=F,M"}
# Clinics for children, adults and the old, and one for all ages.
_AGES = [(5, 90), (5, 30), (15, 65), (45, 90)]


def hospital(site, subjects, regions=34, *, seed=0, missing=0.0):
    """Thickness, area, and log-normal ventricles. A scanner follows from `site`, and its people from `seed` too."""
    brain, scanner, people = (np.random.default_rng(each) for each in (0, [1, site], [2, site, seed]))
    age, is_male = people.uniform(*_AGES[site % len(_AGES)], subjects).round(1), people.random(subjects) < 0.5
    years, male = age[:, None], is_male[:, None] - 0.5

    def deviations(between, shared):
        shift = between * (scanner.normal() + 0.6 * scanner.normal(size=regions))
        own = (1 - shared) ** 0.5 * people.normal(size=(subjects, regions))
        return shift, np.exp(0.1 * scanner.normal()) * (own + shared**0.5 * people.normal(size=(subjects, 1)))

    shift, noise = deviations(0.5, 0.3)
    thinning = brain.uniform(0.3, 0.7, regions) * np.exp(-years / 16) - brain.uniform(0.1, 0.4, regions) * (
        np.maximum(years - 45, 0) / 45
    ) ** 2  # fmt: skip
    spread = brain.uniform(0.1, 0.2, regions)
    widening = 0.75 + 0.5 * np.exp(-years / 12) + 0.7 * (years / 90) ** 3
    thickness = brain.uniform(1.8, 3.2, regions) + thinning + 0.02 * male + spread * (shift + widening * noise)

    shift, noise = deviations(0.2, 0.4)
    growth = -0.3 * np.exp(-years / 7) - brain.uniform(0.05, 0.2, regions) * years / 90
    area = np.exp(brain.uniform(5.5, 8.7, regions) + growth + 0.1 * male + 0.13 * (shift + noise))

    level = 8.4 + 1.6 * (age / 90) ** 2 + 0.15 * is_male + 0.1 * scanner.normal()
    ventricles = np.exp(level + (0.38 + 0.1 * age / 90) * people.normal(size=subjects))
    values = np.stack([thickness, area], axis=2)
    values[people.random(values.shape) < missing] = np.nan
    everyone = Subjects.from_measures(
        values,
        regions=ATLASES["desikan"][:regions],
        views=["thickness", "area"],
        ids=[f"s{site}-{seed}-{number}" for number in range(subjects)],
        atlas="desikan",
        covariates={"age": age, "sex": np.where(is_male, "M", "F")},
        outcomes={"ventricles": ventricles},
    )
    return replace(everyone, hemisphere="lh")


def hospitals(count=8, subjects=150, regions=34, **more):
    return {f"site-{site}": hospital(site, subjects, regions, **more) for site in range(count)}


def table_of(subjects):
    """As aparcstats2table would write it, with the covariates and outcomes."""
    names = [f"lh_{region}_{view}" for view in subjects.views for region in subjects.regions]
    measures = dict(zip(names, subjects.values.reshape(len(subjects), -1).T, strict=True))
    return pd.DataFrame({"subject": subjects.ids, **subjects.covariates, **subjects.outcomes, **measures})
