"""Training and test subjects as a harmonised study sees them."""

from dataclasses import replace

from ..core.admission import with_covariates
from ..core.policy import FEWEST_SUBJECTS
from ..core.settings import Settings
from ..hospital.harmonising import Harmoniser, fits_in
from .local_study import LocalStudy
from .sites import Held, Sites


def fold_of(sites: Sites, split: tuple[int, int, int], harmonising: Settings | None) -> tuple[Sites, Sites]:
    """Test subjects are harmonised with the parameters of their hospital's training subjects."""
    training, test = sites.fold(*split)
    if harmonising is None:
        return training, test
    settings = harmonising.changed(method="direct", contrasts=(), contrast_on=None, view_means=False, seed=split[2])
    local = LocalStudy(training, settings, least_subjects=FEWEST_SUBJECTS)
    fits, places = fits_in(local.run()), [population.name for population in sites.populations]
    harmonisers = {name: Harmoniser.of(hospital.held, fits) for name, hospital in local.hospitals.items()}

    def harmonised(name: str, held: Held) -> Held:
        return {
            population: harmonisers[name].applied(places.index(population), with_covariates(part, settings.covariates))
            for population, part in held.items()
        }

    training, test = (
        replace(side, holdings={name: harmonised(name, held) for name, held in side.holdings.items()})
        for side in (training, test)
    )
    return training, test
