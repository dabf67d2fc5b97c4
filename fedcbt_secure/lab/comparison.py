"""How two templates differ, and whether the difference is more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd

from ..arguments import Seed, checked
from ..data.matching import positions_by_name, require_same_atlas
from ..data.names import PopulationKey
from ..data.reader import read
from ..data.subjects import Subjects, edge_ends, pooled, to_edges, to_matrix
from ..errors import DataError, SettingsError, StorageError
from ..learning.median import all_pulls, geometric_median
from ..learning.scaled import Scaled, study_divisors
from ..learning.scores import correlation
from ..results.folder import SUMMARY, Saved, is_result_file, read_contrasts, read_result, read_summary
from ..results.publishing import POOLED, Publishing, of_release
from ..results.summary import LEVEL, PopulationSummary
from .intervals import Record

_PERMUTATIONS_AT_ONCE = 100


@dataclass(frozen=True, eq=False)
class PermutationTest:
    """Those of regions [R] and edges [E] are corrected for all of them, by the largest statistic."""

    p_overall: float
    p_regions: np.ndarray
    p_edges: np.ndarray
    permutations: int


@checked(data=["first", "second", "sites"])
def permutation_test(
    first: Subjects, second: Subjects, sites: Sequence[str | float], *, permutations: int = 2000, seed: Seed = 0
) -> PermutationTest:
    """Test two groups for a difference in their geometric medians, shuffling labels within each site.

    `sites` has one entry for each subject of `first`, then of `second`. To first order a group's
    median is the pooled one plus the mean of its subjects' pulls, so no permutation needs a new fit. `seed` fixes
    the `permutations`.

    Example: `permutation_test(cases, controls, sites).p_overall`
    """
    if not 19 <= permutations <= 1_000_000:
        raise SettingsError("Choose 19 to 1,000,000 permutations.")
    if not (len(first) and len(second)):
        raise DataError("A group has no subjects. Give two groups to compare.")
    everyone = pooled([first, second.aligned(first.regions, first.views, first.atlas, "the first group")])
    if len(sites) != len(everyone):
        raise DataError(f"There are {len(sites)} sites for {len(everyone)} subjects. Give one for each.")
    data = Scaled(everyone, study_divisors([everyone]))
    pulls = all_pulls(geometric_median(data), data)
    labels = (np.arange(len(everyone)) < len(first)).astype(np.float32)
    site_of = np.unique(sites, return_inverse=True)[1]
    members = [np.flatnonzero(site_of == site) for site in range(site_of.max() + 1)]
    for rows in members:
        pulls[rows] -= pulls[rows].mean(axis=0)
        labels[rows] -= labels[rows].mean()
    if not labels.any():
        raise DataError("No site holds both groups, so a group difference cannot be told from a site difference.")
    pulls /= np.maximum(np.linalg.norm(pulls, axis=0), 1e-20)

    def statistics(labellings: np.ndarray) -> list[np.ndarray]:
        edges = (labellings @ pulls) ** 2
        return [edges.sum(axis=1, keepdims=True), to_matrix(edges).sum(axis=2), edges]

    random, largest = np.random.default_rng(seed), []
    for done in range(0, permutations, _PERMUTATIONS_AT_ONCE):
        shuffled = np.tile(labels, (min(_PERMUTATIONS_AT_ONCE, permutations - done), 1))
        for rows in members:
            shuffled[:, rows] = random.permuted(shuffled[:, rows], axis=1)
        largest.append([each.max(axis=1) for each in statistics(shuffled)])
    p_values = [
        (1 + permutations - np.searchsorted(np.sort(null), observed[0] * (1 - 1e-5))) / (1 + permutations)
        for observed, null in zip(statistics(labels[None]), np.concatenate(largest, axis=1), strict=True)
    ]
    return PermutationTest(float(p_values[0][0]), p_values[1], p_values[2], permutations)


@dataclass(frozen=True, eq=False)
class Comparison:
    """A difference is first minus second. `regions` and `edges` hold every one, in the order of the atlas.

    `beyond_chance` holds, under a heading each, only what passed a test: the strongest evidence first.
    """

    names: tuple[str, str]
    templates: tuple[np.ndarray, np.ndarray]
    region_names: tuple[str, ...]
    regions: list[Record]
    edges: list[Record]
    findings: list[str]
    beyond_chance: dict[str, list[Record]]
    publishing: Publishing
    test: PermutationTest | None
    contrast: pd.DataFrame | None


@dataclass(frozen=True, eq=False)
class Template:
    """One side of a comparison. Of a bare matrix there is no `saved` result, and no `folder`."""

    name: str
    regions: tuple[str, ...]
    atlas: str
    template: np.ndarray
    direct: np.ndarray
    saved: Saved | None = None
    folder: Path | None = None

    @property
    def summary(self) -> PopulationSummary | None:
        return self.saved.summary if self.saved else None

    @property
    def units(self) -> object:
        return self.summary and (self.summary.views, self.summary.divisors)


def read_template(path: Path) -> Template:
    """A study's result, or any single matrix in a file."""
    if not path.is_file() or is_result_file(path):
        saved, folder = read_result(path), (path.parent if path.is_file() else path).resolve()
        summary = saved.summary
        return Template(summary.population, summary.regions, summary.atlas, saved.template, saved.direct, saved, folder)
    subjects = read(path).subjects
    if subjects.morphological or subjects.values.shape[:2] != (1, 1):
        raise DataError(f"{path} holds subjects, not one template. Give a result folder, or a file with one matrix.")
    matrix = to_matrix(subjects.values[0, 0].astype(np.float64))
    return Template(path.stem, subjects.regions, subjects.atlas, matrix, matrix)


def compare(first: Template, second: Template, test: PermutationTest | None = None) -> Comparison:
    require_same_atlas(second.atlas, first.atlas, "the first template")
    order = positions_by_name(second.regions, first.regions, "regions", "the first template")
    aligned = second.template[np.ix_(order, order)]
    of_direct = first.direct - second.direct[np.ix_(order, order)]
    difference, names = first.template - aligned, first.regions
    regions: list[Record] = [
        {"region": name, "rms_difference": float(np.sqrt((row**2).sum() / (len(row) - 1)))}
        for name, row in zip(names, difference, strict=True)
    ]
    edges: list[Record] = [
        {
            "region": names[j],
            "other_region": names[i],
            "first": first.template[i, j],
            "second": aligned[i, j],
            "difference": difference[i, j],
            "direct_difference": of_direct[i, j],
        }
        for i, j in zip(*edge_ends(len(names)), strict=True)
    ]
    findings = [
        f"The templates correlate at {correlation(to_edges(first.template), to_edges(aligned)):.4f}; "
        f"their Frobenius distance is {np.linalg.norm(difference):.3g}."
    ]
    if first.units != second.units:
        findings.append(
            "They have different views or divisors, which can flip the sign of small differences. Learn both in one "
            "study."
        )
    if not np.array_equal(difference, of_direct):
        findings.append(
            f"The difference correlates at {correlation(to_edges(difference), to_edges(of_direct)):.2f} with that of "
            "the direct templates; the rest is the DGN's fitting error. To leave that out, compare the direct.npy "
            "files."
        )
    if any(each.summary and each.summary.privacy for each in (first, second)):
        findings.append("DP noise is a part of these differences.")
    beyond_chance: dict[str, list[Record]] = {}
    sentence, contrast = _own_contrast(first, second)
    if contrast is not None:
        findings.append(sentence)
        passed = contrast[contrast["q"] < LEVEL].sort_values("p")
        for kind, rows in reversed(list(passed.groupby("kind"))):  # regions first
            columns = ["view", "region", *["other_region"] * (kind == "edge"), "effect", "low", "high", "d", "q"]
            beyond_chance[f"{kind.capitalize()}s that pass the study's contrast"] = rows[columns].to_dict("records")
    if test:
        for kind, records, p_values in (("Regions", regions, test.p_regions), ("Edges", edges, test.p_edges)):
            for record, p_value in zip(records, p_values, strict=True):
                record["p_corrected"] = float(p_value)
            if passing := [record for record in records if record["p_corrected"] <= LEVEL]:
                beyond_chance[f"{kind} that pass the permutation test"] = sorted(passing, key=itemgetter("p_corrected"))
        findings.append(
            f"With labels shuffled within sites {test.permutations:,} times, the overall p is {test.p_overall:.3g}. "
            "After correction, "
            f"{(test.p_regions <= LEVEL).sum()} regions and {(test.p_edges <= LEVEL).sum()} edges differ at p <= 0.05."
        )
    elif contrast is None:
        findings.append(
            "Nothing here says whether a difference is more than chance, so no region or edge is singled out. To test "
            "it, run the study with --contrast."
        )
    labels = (first.name, second.name)
    return Comparison(
        labels if labels[0] != labels[1] else ("first", "second"),
        (first.template, aligned),
        tuple(names),
        regions,
        edges,
        findings,
        beyond_chance,
        POOLED if test else _publishing(first, second),
        test,
        contrast,
    )


def _own_contrast(first: Template, second: Template) -> tuple[str, pd.DataFrame | None]:
    """The study's own test of these two populations, as first minus second, and the sentence that says so."""
    one, other = first.summary, second.summary
    if not (one and other and first.folder and one.fingerprint == other.fingerprint):
        return "", None
    for contrast in one.contrasts:
        names = [PopulationKey(group, contrast.hemisphere).name for group in contrast.groups]
        if sorted(names) != sorted([one.population, other.population]):
            continue
        top = first.folder.parent
        table = read_contrasts(top) if (top / SUMMARY).exists() else None
        if table is None or read_summary(top).transcript != one.transcript:
            raise StorageError(f"{first.folder} was moved away from its study's contrast.csv. Give it in its place.")
        rows = table[(table["contrast"] == contrast.name) & (table["hemisphere"] == contrast.hemisphere)]
        if names[0] == one.population:
            return contrast.sentence, rows
        turned = rows.assign(effect=-rows["effect"], low=-rows["high"], high=-rows["low"], d=-rows["d"])
        return (
            f"{contrast.sentence} Its signs are turned here, to {one.population} minus {other.population}.",
            turned.assign(contrast="-".join(reversed(contrast.groups))),
        )
    return "", None


def _publishing(*templates: Template) -> Publishing:
    """Two studies may hold the same people, so their epsilons add up."""
    spent = {each.summary.fingerprint: each.summary.privacy for each in templates if each.summary}
    if all(spent.values()) and all(each.summary for each in templates):
        return of_release(sum(privacy.epsilon for privacy in spent.values() if privacy))
    return of_release(None)
