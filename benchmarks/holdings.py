"""Hospitals that differ in views and groups, on ABIDE (Desikan, left hemisphere; thickness, area and volume).

Nine hospitals of 60: three have all views, three thickness alone, and three no volume. Excess FD is over the floor of
the same 540 subjects with all their views, and is measured on them. The argument is the number of draws (5).
"""

import sys

import harness

import numpy as np

from fedcbt_secure import Sites, read, simulate
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.errors import SettingsError
from fedcbt_secure.learning.median import geometric_median
from fedcbt_secure.learning.scaled import Scaled, study_divisors
from fedcbt_secure.learning.scores import cosine, frobenius_distances

VIEWS_HELD = [()] * 3 + [("thickness",)] * 3 + [("thickness", "area")] * 3
STUDIES = {
    "direct": {"method": "direct"},
    "default": {},
    "epsilon 4": {"epsilon": 4},
    "epsilon 1": {"epsilon": 1},
}


def holding(sites, views=(), groups=()):
    """The first hospitals with only these views and groups, and the others with all."""
    padded = ([*each, *[()] * len(sites.holdings)] for each in (views, groups))
    return sites.restricted(*(dict(zip(sites.holdings, each, strict=False)) for each in padded))


def excesses(complete, **settings):
    """In percent: of the study as it is, with thickness alone, and with the three complete hospitals alone."""
    data, sites = Scaled(pooled(complete), study_divisors(complete)), Sites.of(complete)
    floor = frobenius_distances(geometric_median(data), data).mean()
    studies = {
        "as held": holding(sites, VIEWS_HELD),
        "views dropped": holding(sites, [("thickness",)] * 9),
        "hospitals dropped": complete[:3],
    }
    templates = {name: to_edges(simulate(parts, **settings).template) for name, parts in studies.items()}
    return {name: 100 * (frobenius_distances(each, data).mean() / floor - 1) for name, each in templates.items()}


def nine_hospitals(dataset, draws):
    everyone, site_of = dataset.subjects, dataset.column("SITE_ID")

    def drawn(seed, by_site):
        random = np.random.default_rng(seed)
        rows = random.permutation(len(everyone))[:540]
        if by_site:
            place = {site: random.random() for site in sorted(set(site_of.values()))}
            rows = np.array(sorted(rows, key=lambda row: place[site_of[everyone.ids[row]]]))
        return [everyone.take(each) for each in np.split(rows, 9)]

    for split in ("at random", "by site"):
        for method, settings in STUDIES.items():
            title = f"{split}, {method}"
            found = [excesses(drawn(seed, split == "by site"), **settings) for seed in range(draws)]
            for name in found[0]:
                values = [each[name] for each in found]
                print(f"{title}, {name}: {np.mean(values):.3f}% ({min(values):.3f} to {max(values):.3f})", flush=True)
            if "epsilon" not in settings:
                harness.target(f"{title}: worst excess FD, %", max(each["as held"] for each in found), at_most=1)
                lead = min(min(each["views dropped"], each["hospitals dropped"]) - each["as held"] for each in found)
                harness.target(f"{title}: least lead over dropping either, points", lead, at_least=0)


def controls_alone(sites):
    """The first site brings only its controls, and the second has no volume."""
    differing, first = holding(sites, [(), ("thickness", "area")], [("control",)]), next(iter(sites.holdings))
    joined = [first in each.record.template_from for each in simulate(differing, method="direct").populations.values()]
    harness.target("a site with controls alone is in that template, and no other", joined == [False, True], at_least=1)
    try:
        simulate(holding(sites, groups=[("control",)] * (len(sites.holdings) - 2)))
    except SettingsError as refusal:
        print(f"With two sites that have patients: {refusal}")
    else:
        harness.target("two holders of a group are refused", 0, at_least=1)


def across_sums(sites):
    """A hospital that is alone in lacking something: its mean network, from the sum with it less one without it.

    The attacker knows each group's usual networks, and how a hospital's own part in one sum goes with the other's.
    """
    means = np.array([[part.edges().mean(axis=0) for part in sites.parts(group)] for group in (0, 1)])
    own, random = means - means.mean(axis=1, keepdims=True), np.random.default_rng(0)
    cohorts = [random.permutation(own.shape[1])[:4] for _ in range(500)]
    for title, (held, lacked) in {
        "no volume: its area": (own[1, :, 1], own[1, :, 2]),
        "no area: its thickness": (own[1, :, 0], own[1, :, 1]),
        "controls alone: its thickness": (own[1, :, 0], own[0, :, 0]),
        "controls alone: its area": (own[1, :, 1], own[0, :, 1]),
    }.items():
        slope = np.sum(held * lacked) / np.sum(lacked**2)
        scores = [
            [
                cosine(held[each].sum(axis=0) - times * lacked[each[1:]].sum(axis=0), held[each[0]])
                for times in (0, slope)
            ]
            for each in cohorts
        ]
        print("{}: {:.2f} from the holders' mean, {:.2f} from two sums".format(title, *np.mean(scores, axis=0)))


if __name__ == "__main__":
    phenotypes = harness.ABIDE / "Phenotypic_V1_0b_preprocessed1.csv"
    abide = read(harness.ABIDE / "fs6_desikan", phenotypes=phenotypes, hemisphere="lh")
    real = Sites.by_site(abide, abide.populations("DX_GROUP", {"asd": ["1"], "control": ["2"]}), "SITE_ID", 10)
    controls_alone(real)
    across_sums(real)
    nine_hospitals(abide, int(sys.argv[1]) if sys.argv[1:] else 5)
    harness.finish()
