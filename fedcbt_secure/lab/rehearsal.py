"""Simulated hospitals in the place of a study file's own."""

from ..core.parts import Population
from ..core.study import Study
from ..errors import DataError
from ..text import listing
from .sites import Sites, faults_at


def standing_in(sites: Sites, study: Study) -> Sites:
    """The sites as the study's hospitals, each with the views, groups and regions that the study lists for it.

    They are matched by name if the study's names are all there, and otherwise by their order.
    """
    by_name = set(study.names) <= sites.holdings.keys()
    if not by_name and len(sites.holdings) != len(study.names):
        raise DataError(
            f"The study has {len(study.names)} hospitals, and the data has {len(sites.holdings)}. Give as many, or "
            f"add --hospitals {len(study.names)}."
        )
    sites = sites.as_groups()
    sources = {each.name: _source_of(sites, study, each) for each in study.populations}
    holdings = {
        name: {population: sites.holdings[site][source] for population, source in sources.items()}
        for name, site in zip(study.names, study.names if by_name else sites.holdings, strict=True)
    }
    coverage = study.coverage
    holdings = Sites(holdings, study.populations).restricted(coverage.views_of, coverage.groups_of).holdings
    for name, held in holdings.items():
        with faults_at(name):
            for each in study.populations:
                held[each.name] = held[each.name].aligned(
                    each.regions, coverage.views_of[name], study.atlas, "the study"
                )
    return Sites(holdings, study.populations)


def _source_of(sites: Sites, study: Study, wanted: Population) -> str:
    """Data that names no hemisphere can serve a study of one, and the other way round."""
    own = [each for each in sites.populations if each.group == wanted.group]
    for each in own:
        is_unnamed = len(own) == len(study.panels) == 1 and not (each.hemisphere and wanted.hemisphere)
        if is_unnamed or each.hemisphere == wanted.hemisphere:
            return each.name
    raise DataError(
        f"The study needs {listing(each.name for each in study.populations)}, and the data has "
        f"{listing(each.name for each in sites.populations)}. Give --group-column, and --group NAME=CODE for each."
    )
