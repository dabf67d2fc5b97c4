"""The subjects that a saved template describes: of its hemisphere, group, atlas, regions, views and units."""

from ..core.parts import Population
from ..data.subjects import Subjects
from ..errors import DataError
from ..results.people import require_same_units
from ..results.summary import PopulationSummary
from ..text import listing, printable
from .sites import Sites, faults_at


def subjects_like(sites: Sites, summary: PopulationSummary) -> dict[str, Subjects]:
    """Each hospital's subjects, in the template's order of regions and views."""
    aligned = {}
    for name, part in zip(sites.holdings, sites.parts(_population_like(sites, summary)), strict=True):
        if not len(part):
            raise DataError(f"{printable(name)} has no subject to score the template on. Leave it out.")
        aligned[name] = part.aligned(summary.regions, summary.views, summary.atlas, "the template")
        with faults_at(name):
            require_same_units([aligned[name]], summary)
    return aligned


def require_hemisphere(found: str, summary: PopulationSummary) -> None:
    if not agree(found, summary.hemisphere):
        raise DataError(
            f"The template is of the hemisphere {printable(summary.hemisphere)}, and the data of {found}. "
            "Give the template and the data of one hemisphere."
        )


def population_of(summary: PopulationSummary) -> Population:
    name, hemisphere = summary.population, summary.hemisphere
    group = name.removesuffix(hemisphere).removesuffix("-")
    return Population(name=name, group="" if group == "all" else group, hemisphere=hemisphere, regions=summary.regions)


def _population_like(sites: Sites, summary: PopulationSummary) -> int:
    group = population_of(summary).group
    sided = {place: each for place, each in enumerate(sites.populations) if agree(each.hemisphere, summary.hemisphere)}
    if not sided:
        require_hemisphere(sites.populations[0].hemisphere, summary)
    named = [place for place, each in sided.items() if each.name == summary.population]
    fitting = named or [place for place, each in sided.items() if agree(each.group, group)]
    if not fitting:
        raise DataError(
            f"The template is of the group '{printable(group)}', and the data has "
            f"{listing(each.group for each in sided.values())}. Name that group with --group, or, to score the "
            "template on other people, pick them with --select and no --group-column."
        )
    if len(fitting) > 1:
        raise DataError(
            f"A template is scored on one population, and the data has {listing(each.name for each in sided.values())}"
            ". Narrow it with --hemisphere and --select."
        )
    return fitting[0]


def agree(first: str, second: str) -> bool:
    """A label that is not known contradicts nothing."""
    return first == second or not (first and second)
