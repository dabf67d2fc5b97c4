"""Show what is read from data, what is left out, and what a study would refuse."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ..data.cells import number_in
from ..errors import DataError, FedCBTError
from ..text import listing
from . import data_options
from .console import describe, say
from .options import repeatable

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..data.dataset import Dataset
    from ..data.names import PopulationKey
    from ..data.subjects import Subjects

    Populations = Mapping[PopulationKey, Subjects]

_NAME = "this hospital"


def configure(parser: argparse.ArgumentParser) -> None:
    data_options.add_data(parser)
    data_options.add_groups(parser)
    add, add_each = parser.add_argument, repeatable(parser)
    add_each("--range", dest="ranges", metavar="NAME=LOW:HIGH", help="as a study declares it")
    add_each("--levels", metavar="NAME=A,B", help="as a study declares them")
    add("--site-column", metavar="COLUMN", help="count the subjects of each site, and check the sites as simulate does")
    data_options.add_least_subjects(parser)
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
    # A few subjects are a fair way to try the reader, and the least number is each hospital's own choice.
    if len({who for each in populations.values() for who in each.ids}) < options.least_subjects:
        say(f"A hospital would refuse this: There are under {options.least_subjects} subjects, the least it accepts.")
    try:
        _check_as_a_study_does(options, dataset, populations)
    except FedCBTError as fault:
        raise DataError(f"A study would stop. {fault}") from None


def _variables(populations: "list[Subjects]", most: int) -> Iterator[str]:
    import numpy as np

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


def _check_as_a_study_does(options: argparse.Namespace, dataset: "Dataset", populations: "Populations") -> None:
    """Admit the data to a study of one hospital, and its sites to a simulation."""
    from msgspec.structs import force_setattr

    from ..core.admission import admitted
    from ..core.keys import PrivateKey
    from ..core.policy import Policy
    from ..core.study import Study
    from ..data.plausible import check_plausible
    from ..lab.sites import Sites
    from .loading import by_site_column

    own, settings = Sites.of({_NAME: populations}), _declared(options, dataset, populations)
    settings = settings.changed(covariates=own.covariates, outcomes=own.outcomes, method="direct")
    coordinator, hospital = (PrivateKey.generate(name).card for name in ("the coordinator", _NAME))
    study = Study.new("inspection", coordinator, [hospital], own.populations, own.views, own.parts()[0].atlas, settings)
    force_setattr(of_any_size := Policy(), "least_subjects", 0)
    admitted(study, _NAME, of_any_size, own.holdings[_NAME])
    for subjects in populations.values():
        check_plausible(subjects)
    if options.site_column:
        from ..lab.local_study import LocalStudy

        sites = by_site_column(options, dataset, populations, may_differ=True)
        LocalStudy(sites, settings, least_subjects=options.least_subjects)


def _declared(options: argparse.Namespace, dataset: "Dataset", populations: "Populations") -> "Settings":
    """What is not declared is inferred, as `simulate` does. A study stops at one covariate; this names them all."""
    from ..core.settings import Settings
    from ..core.variables import require_declared
    from ..data.subjects import only
    from ..lab.declarations import with_declarations
    from ..lab.sites import Sites

    # Sites of any size count, since each may be a hospital of its own.
    site_of = dataset.column(options.site_column) if options.site_column else {}
    members = defaultdict(set)
    for subject in dataset.ids:
        members[site_of.get(subject, _NAME)].add(subject)
    held = {site: {key.name: only(each, ids) for key, each in populations.items()} for site, ids in members.items()}
    settings, faults = Settings(levels=options.levels, ranges=options.ranges), []
    for name in dict(options.covariate):
        try:
            settings = with_declarations(Sites(held, ()), settings.changed(covariates=(name,)))
            for subjects in filter(len, populations.values()):
                settings.variables[name].coded(subjects.covariates[name], subjects.ids)
        except FedCBTError as fault:
            faults.append(str(fault))
    if faults:
        raise DataError(*faults)
    require_declared(list(dict(options.covariate)), settings.variables)
    return settings
