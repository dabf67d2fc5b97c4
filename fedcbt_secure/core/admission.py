"""Whether a hospital's data may enter a study, the form in which the gate holds it, and how the ledger knows it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.subjects import Subjects, numbered
from ..errors import DataError
from ..secagg.masks import digest
from ..text import listing
from .batches import Group
from .ledger import Entry
from .policy import Policy
from .study import Study
from .variables import Variable

Column = TypeVar("Column")

# A hospital with several scanners gives them as a covariate of this name. Its labels are its own, and never leave.
SCANNER = "(scanner)"
# The id of a subject who has none. It is a place in a file, and so depends on who comes before.
_UNNAMED = re.compile(r"row \d+")
_DP_SCALES = (5e-7, 1e9)


def admitted(study: Study, name: str, policy: Policy, data: Mapping[str, Subjects]) -> tuple[list[Group], Entry]:
    """Each group's subjects, and the ledger's entry. Only what the study lists for this hospital is taken."""
    own = {
        index: _checked(study, index, study.coverage.views_of[name], data.get(each.name))
        for index, each in enumerate(study.populations)
        if study.coverage.holds(name, index)
    }
    values = {index: [digest("subject", row.tobytes()) for row in each.values] for index, each in own.items()}
    _require_separate_groups(study, own, values)
    scanners = sorted({cell for each in own.values() for cell in each.covariates.get(SCANNER, ())})
    groups = [_group(study, name, index, own, scanners) for index in range(len(study.groups))]
    # The guards on size and leverage, or DP, see to it that no group is too small in a sum.
    if (people := sum(len(group.ids) for group in groups)) < policy.least_subjects:
        raise DataError(
            f"There are {people} subjects, and at least {policy.least_subjects} are needed, so that no hospital's part "
            "is about a handful of people. Add subjects, or lower the least number of subjects."
        )
    held_out = {subject for group in groups for subject in compress(group.ids, group.is_held_out)}
    return groups, Entry(
        study=study.digest,
        name=study.name,
        population=policy.population,
        epsilon=study.settings.epsilon or math.inf,
        delta=study.settings.delta if study.settings.is_private else 0.0,
        cohort=cohort_digest(study, name),
        has_ids=not any(map(is_unnamed, own.values())),
        members=cohort_in_words(study, name),
        subject_sets=tuple(_who(each, values[index], held_out) for index, each in own.items()),
        data=digest("data", *(_what(each, values[index]) for index, each in own.items())),
    )


def is_unnamed(subjects: Subjects) -> bool:
    """Whether the ids are just the rows' numbers, all of them and in order."""
    return subjects.ids == numbered("row", len(subjects))


def draws_of(panels: Sequence[Subjects], seed: int) -> dict[str, float]:
    """For each person of a group, a uniform number that follows from their id. The lowest are the holdout."""
    marks: dict[str, bytes] = {}
    for subjects in panels:
        for subject, row in zip(subjects.ids, subjects.values, strict=True):
            marks.setdefault(
                subject, digest("subject", row.tobytes()) if _UNNAMED.fullmatch(subject) else subject.encode()
            )
    return {who: int.from_bytes(digest("holdout", seed.to_bytes(8), mark)[:6]) / 2**48 for who, mark in marks.items()}


def cohort_digest(study: Study, name: str) -> bytes:
    """The same hospitals are another cohort if they hold other things: two such studies could be subtracted."""
    members = (study.identities[each] + _holding(study, each).encode() for each in study.cohort_of(name))
    return digest("cohort", *sorted(members))


def cohort_in_words(study: Study, name: str) -> str:
    names = [f"{each} ({own})" if (own := _holding(study, each)) else each for each in study.cohort_of(name)]
    return listing(names, len(names))


def _holding(study: Study, name: str) -> str:
    member = study.hospitals[study.places[name]]
    return study.coverage.description(name) if member.views or member.groups else ""


def _checked(study: Study, index: int, own_views: Sequence[str], subjects: Subjects | None) -> Subjects:
    population = study.populations[index]
    if not subjects:
        raise DataError(
            f"There is no subject in the population '{population.name}'. Add subjects, or ask for a study that does "
            "not list that group for this hospital."
        )
    subjects = subjects.aligned(population.regions, own_views, study.atlas, "the study")
    means, views = np.nan_to_num(subjects.view_means()).mean(axis=0), np.array(own_views)
    if (means < 1e-60).any():
        raise DataError(
            f"Every edge weight is zero or missing in {listing(views[means < 1e-60])}, so it cannot be scaled. "
            "Mend that view, or leave it out with --views."
        )
    unusual = (means < _DP_SCALES[0]) | (means > _DP_SCALES[1])
    if study.settings.is_private and unusual.any():
        raise DataError(
            f"With DP, a view's mean edge weight must lie between {_DP_SCALES[0]:g} and "
            f"{_DP_SCALES[1]:g}. Agree on other units for {listing(views[unusual])}."
        )
    if not subjects.morphological and (needing := [each.name for each in study.plan if each.needs_measures]):
        raise DataError(
            f"The study reads regional measures, for {listing(needing)}, and this data holds matrices. Give the "
            "measures, or ask for a study on edges, with --contrast-on edges or --harmonise-on edges."
        )
    # Not under DP: a label that only one subject has would move the places of the others.
    scanner = [SCANNER] if SCANNER in subjects.covariates and not study.settings.is_private else []
    return replace(
        subjects,
        covariates=_named(subjects.covariates, [*study.settings.covariates, *scanner], "covariate"),
        outcomes=_named(subjects.outcomes, study.settings.outcomes, "outcome"),
        left_out=() if study.settings.is_private else subjects.left_out,
    )


def _named(given: Mapping[str, Column], names: Sequence[str], what: str) -> dict[str, Column]:
    """Under the study's spellings, and no others."""
    folded = {name.casefold(): column for name, column in given.items()}
    if missing := [name for name in names if name.casefold() not in folded]:
        raise DataError(
            f"The study needs the {what}s {listing(names, 16)}, and the data lacks {listing(missing)}. "
            f"Name the column of each with --{what} NAME=COLUMN."
        )
    return {name: given.get(name, folded[name.casefold()]) for name in names}


def _group(
    study: Study,
    name: str,
    index: int,
    own: Mapping[int, Subjects],
    scanners: Sequence[str],
) -> Group:
    """A person is known across panels by id. The first panel that has them gives their covariates and outcomes."""
    panels = []
    for panel in study.panels:
        any_held = next(own[each] for each in panel.populations if each in own)
        panels.append(own.get(panel.populations[index]) or any_held.take(slice(0)))
    _require_same_people(study, list(filter(len, panels)))
    draw_of = draws_of(panels, study.settings.seed)
    ids = tuple(sorted(draw_of, key=draw_of.__getitem__))
    places = [{subject: row for row, subject in enumerate(each.ids)} for each in panels]
    rows = np.array([[each.get(subject, -1) for each in places] for subject in ids], np.int64).reshape(-1, len(panels))

    def joined(column_of: Callable[[Subjects], ArrayLike]) -> np.ndarray:
        column = np.zeros(len(ids))
        for subjects, at in reversed(list(zip(panels, rows.T, strict=True))):
            column[at >= 0] = np.asarray(column_of(subjects))[at[at >= 0]]
        return column

    def coded(variable: Variable) -> np.ndarray:
        return joined(lambda each: variable.coded(each.covariates[variable.name], each.ids))

    def outcome(name: str) -> np.ndarray:
        return joined(lambda each: each.outcomes[name])

    def scanner_of(subjects: Subjects) -> list[int]:
        return list(map(scanners.index, subjects.covariates.get(SCANNER, ()))) or [0] * len(subjects)

    draws, outcomes = np.array([draw_of[subject] for subject in ids]), study.settings.outcomes
    return Group(
        index=index,
        study_views=study.views,
        views=np.flatnonzero(study.coverage.view_counts([name])),
        panels=tuple(panels),
        rows=rows,
        ids=ids,
        draws=draws,
        is_held_out=draws < (study.settings.holdout or 0),
        variables={each.name: coded(each) for each in study.variables.values()},
        outcomes=np.reshape(list(map(outcome, outcomes)), (len(outcomes), len(ids))).T,
        scanners=joined(scanner_of).astype(np.int64),
    )


def _require_same_people(study: Study, panels: Sequence[Subjects]) -> None:
    """A person whose panels cannot be matched would have a row for each, and so more than the study's epsilon."""
    ids, are_hemispheres = [set(each.ids) for each in panels], len({each.hemisphere for each in study.panels}) > 1
    if any(map(is_unnamed, panels)) and any(each != ids[0] for each in ids):
        raise DataError(
            "The hemispheres or populations differ in their subjects, and some have no ids by which to tell who is "
            "in several. Give the subjects' ids."
        )
    if are_hemispheres and ids and not any(ids[0] & each for each in ids[1:]):
        raise DataError(
            "No subject has both hemispheres, so each would count twice. Give a person one id in all files."
        )


def _require_separate_groups(study: Study, own: Mapping[int, Subjects], values: Mapping[int, Sequence[bytes]]) -> None:
    """A person in two groups would have two rows, and groups that overlap could be subtracted."""
    group_of: dict[str | bytes, str] = {}
    for index, subjects in own.items():
        group = study.populations[index].group
        for subject, own_values in zip(subjects.ids, values[index], strict=True):
            for mark in (own_values,) if _UNNAMED.fullmatch(subject) else (own_values, subject):
                if (other := group_of.setdefault(mark, group)) != group:
                    raise DataError(
                        f"The groups {listing([other, group])} both hold {listing([subject])}, by id or by "
                        "values. Each subject may be in one group only."
                    )


def _who(subjects: Subjects, values: Sequence[bytes], held_out: set[str]) -> bytes:
    """Those behind the template, and those of the holdout. Without ids, they are known by their values."""
    marks = values if is_unnamed(subjects) else [subject.encode() for subject in subjects.ids]
    is_held_out = np.array([subject in held_out for subject in subjects.ids], bool)
    holdout = (digest("test subject", mark) for mark in compress(marks, is_held_out))
    return digest("subjects", *sorted(compress(marks, ~is_held_out)), *sorted(holdout))


def _what(subjects: Subjects, values: Sequence[bytes]) -> bytes:
    columns = [*subjects.covariates.values(), *(map(repr, each.tolist()) for each in subjects.outcomes.values())]
    labels = ("\0".join(label).encode() for label in zip(subjects.ids, *columns, strict=True))
    return digest("values", *sorted(row + label for row, label in zip(values, labels, strict=True)))
