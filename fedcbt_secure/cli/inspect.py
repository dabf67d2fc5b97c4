"""Show what is read from data, what is left out, and what a study would refuse."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ..errors import DataError, FedCBTError
from ..text import listing
from . import data_options
from .console import describe, say

if TYPE_CHECKING:
    from ..data.dataset import Dataset
    from ..data.names import PopulationKey
    from ..data.subjects import Subjects


def configure(parser: argparse.ArgumentParser) -> None:
    data_options.add_data(parser)
    data_options.add_groups(parser)
    add = parser.add_argument
    add("--range", dest="ranges", action="append", default=[], metavar="NAME=LOW:HIGH", help="as a study declares it")
    add("--levels", action="append", default=[], metavar="NAME=A,B", help="as a study declares them")
    add("--site-column", metavar="COLUMN", help="count the subjects of each site, and compare the sites' covariates")
    add("--all", action="store_true", help="name every subject, region, column and file")


def run(options: argparse.Namespace) -> None:
    from ..data.reader import read

    dataset, most = read(*options.data, **data_options.reading_from(options)), 10**9 if options.all else 8
    populations = data_options.populations_from(options, dataset)
    for key, subjects in populations.items():
        say(f"{key.name}: {len(subjects):,} subjects x {len(subjects.regions)} regions x {len(subjects.views)} views")
    example, findings = next(iter(populations.values())), dataset.findings
    say(f"Atlas: {example.atlas}")
    if findings.freesurfer_versions:
        say(f"FreeSurfer version: {listing(sorted(findings.freesurfer_versions))}")
    say(f"Views: {listing(example.views, len(example.views))}")
    say(f"Regions: {listing(example.regions, most)}")
    if findings.ignored_columns:
        say(f"Columns that are not regions: {listing(filter(None, findings.ignored_columns), most)}")
    if options.site_column:
        sizes = Counter(dataset.column(options.site_column).values())
        say(f"Sites: {listing((f'{site} ({size})' for site, size in sorted(sizes.items())), 255)}")
    for line in _variables(list(populations.values()), most):
        say(line)
    if options.all:
        findings.notes = findings.notes[: len(findings.notes) - len(findings.unread)] + findings.unread_lines(most)
    for line in describe(findings, most if options.all else 20):
        say(line)
    for line in dict.fromkeys(_unfit_measures(populations)):
        say(f"A hospital would refuse this: {line}")
    if faults := list(_covariate_faults(options, dataset, populations)):
        raise DataError(f"A study would stop. {' '.join(faults)}")


def _variables(populations: "list[Subjects]", most: int) -> Iterator[str]:
    import numpy as np

    from ..data.cells import number_in

    for name in populations[0].covariates:
        cells = {who: cell for each in populations for who, cell in zip(each.ids, each.covariates[name], strict=True)}
        counts = Counter(cells.values())
        numbers = [number for number in map(number_in, counts) if number is not None]
        levels = listing((f"{level} ({count})" for level, count in counts.most_common()), most)
        is_number = len(numbers) == len(counts) > 2
        yield f"Covariate {name}: {f'{min(numbers):g} to {max(numbers):g}' if is_number else levels}"
    for name in populations[0].outcomes:
        own = {who: value for each in populations for who, value in zip(each.ids, each.outcomes[name], strict=True)}
        values = [value for value in own.values() if not np.isnan(value)]
        span = f"{min(values):g} to {max(values):g}, " if values else ""
        yield f"Outcome {name}: {span}missing for {len(own) - len(values):,}"


def _unfit_measures(populations: "Mapping[PopulationKey, Subjects]") -> Iterator[str]:
    import numpy as np

    from ..core.policy import Policy
    from ..data.plausible import check_plausible

    if len({who for each in populations.values() for who in each.ids}) < (least := Policy().least_subjects):
        yield f"There are under {least} subjects, the least that a policy allows by default."
    group_of: dict[tuple[str, int], str] = {}
    for key, subjects in populations.items():
        if not len(subjects):
            yield f"Nobody is left in {key.name}. The study must not list that group for this hospital."
        for subject, values in zip(subjects.ids, subjects.values, strict=True) if key.group else ():
            if group_of.setdefault((key.hemisphere, hash(values.tobytes())), key.group) != key.group:
                yield f"{listing([subject])} has the very values of a subject in another group. Mend or remove one."
        for view, is_used in zip(subjects.views, np.any(subjects.view_means() > 0, axis=0).tolist(), strict=True):
            if len(subjects) and not is_used:
                yield f"Every edge weight of {view} is zero. Leave it out with --views."
        try:
            check_plausible(subjects)
        except DataError as fault:
            yield str(fault)


def _covariate_faults(
    options: argparse.Namespace, dataset: "Dataset", populations: "Mapping[PopulationKey, Subjects]"
) -> Iterator[str]:
    """By the study's own checks. What is not declared is inferred, as `simulate` does."""
    from ..core.settings import Settings
    from ..core.variables import declared, require_declared
    from ..data.dataset import only
    from ..lab.declarations import with_declarations
    from ..lab.sites import Sites

    names, given = list(dict(options.covariate)), declared(options.levels, options.ranges)
    require_declared([name for name in names if name in given], given)
    # Sites of any size count, since each is checked as a hospital of its own.
    site_of = dataset.column(options.site_column) if options.site_column else {}
    members = defaultdict(set)
    for subject in dataset.ids:
        members[site_of.get(subject, "this hospital")].add(subject)
    held = {site: {key.name: only(each, ids) for key, each in populations.items()} for site, ids in members.items()}
    sites = Sites(held, ())
    for name in names:
        try:
            variable = given.get(name) or with_declarations(sites, Settings(covariates=(name,))).variables[name]
            for subjects in populations.values():
                variable.coded(subjects.covariates[name], subjects.ids)
        except FedCBTError as fault:
            yield str(fault)
