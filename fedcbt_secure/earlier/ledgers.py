"""Closing an earlier release's DP study in a ledger, which gives back the epsilon that it never drew."""

from collections.abc import Iterable

from ..core import budget
from ..core.ledger import Closed, Ledger
from .studies import EarlierStudy

# Today's calibration repeats that of the earlier releases, but for the tolerances of libraries.
_MARGIN = 1.01


def close_earlier(ledger: Ledger, study: EarlierStudy) -> Closed | None:
    """None if the ledger has no such open study. It knows one by its digest, so no other plan can pass for its own."""
    with ledger.transaction():
        if not ledger.is_open(study.digest):
            return None
        return ledger.close(study.digest, drawn_mu_squared(study, ledger.slots(study.digest)))


def drawn_mu_squared(study: EarlierStudy, slots: Iterable[str]) -> float:
    """An upper bound for any one subject, with no credit for sampling. A slot is 'POPULATION/NAME/STEP'.

    A subject is in one group, so a step that several groups of one hemisphere have drawn counts once.
    """
    if not (plan := study.allotments):
        return 0.0
    groups = [each.group for each in study.populations]
    repeats = max(map(groups.count, groups))
    calibrated = budget.calibrate(
        tuple(
            budget.Allotment(each.name, str(each.first_step), each.steps * repeats, each.weight, each.sample_rate or 1)
            for each in plan
        ),
        epsilon=study.settings.epsilon,
        delta=study.settings.delta,
    )
    noises = {
        f"{each.name}/{step}": noise
        for each, noise in zip(plan, calibrated.noises, strict=True)
        for step in range(each.first_step, each.first_step + each.steps)
    }
    place_in_group = {str(index): groups[:index].count(group) for index, group in enumerate(groups)}
    drawn = {(place_in_group[population], step) for population, _, step in (slot.partition("/") for slot in slots)}
    return _MARGIN * sum(noises[step] ** -2 for _, step in drawn)
