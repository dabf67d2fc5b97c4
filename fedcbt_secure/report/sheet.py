"""The consent sheet: what a privacy officer reads and signs before a study runs."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import msgspec

from ..analyses.size import least_subjects, smallest_sums
from ..core.settings import Settings
from ..core.study import Study
from ..earlier.studies import EarlierStudy
from ..results.consent import statement, temporal_effect
from ..results.publishing import Publishing, of_release
from ..text import listing
from .detectable import forecast
from .forecast import expected_noise

_FALSE_ALARMS = 0.01
_TYPICAL_SIZES = (100, 300, 1000)
_LISTED_APART = ("contrasts", "covariates", "levels", "ranges", "outcomes")
_UNSTATED = "Not stated. Ask the study's lead."
_ONE_CALL = (
    "Hold one call of all sites, in which each reads out the fingerprint that its own `fedcbt hospital --check` "
    "printed. A check passes only if the file lists that site's key, so one fingerprint from everyone shows that every "
    "key is genuine. The coordinator's word alone does not."
)


@dataclass(frozen=True)
class Sheet:
    """`terms` are names with their values, and `sections` are headings with their sentences."""

    study: str
    fingerprint: str
    publishing: Publishing
    risk: list[str]
    terms: dict[str, str]
    sections: dict[str, list[str]]


def sheet_of(study: Study, subjects: int | None = None) -> Sheet:
    """`subjects` is a rough total over all hospitals and groups, for the forecast."""
    risk = _private_risk(study) if study.settings.is_private else _exact_risk()
    sections = {
        "What is learnt": _what_is_learnt(study),
        "What is used of each subject": _variables(study),
        **statement(study),
        "Forecast": _forecast(study, subjects),
        "Before approving": [_ONE_CALL],
    }
    return Sheet(study.name, study.fingerprint, _publishing(study), risk + _own_code(study), _terms(study), sections)


def sheet_of_earlier(study: EarlierStudy) -> Sheet:
    """A record of what was approved under an earlier release."""
    epsilon, whole = study.settings.epsilon, sum(each.weight for each in study.allotments)
    shares = {each.name: 0.0 for each in study.allotments}
    for each in study.allotments:
        shares[each.name] += each.weight / whole
    risk = [
        f"This file is in format {study.format}, from an earlier release. Its plan had faults, and is not run again. "
        "Write its successor with `fedcbt study new --from`, and have every hospital approve that.",
        f"It had epsilon {epsilon:g} and delta {study.settings.delta:g}." if epsilon else "It had no DP.",
    ]
    sections = {
        "What was learnt": [*_layout(study), f"Cohorts: {'; '.join(map(', '.join, study.cohorts))}."],
        "Settings": [f"{name}: {value}" for name, value in msgspec.structs.asdict(study.settings).items() if value],
    } | ({"Its budget": [f"{name}: {share:.1%}" for name, share in shares.items()]} if shares else {})
    return Sheet(study.name, study.fingerprint, of_release(epsilon), risk, _terms(study), sections)


def most_found(study: Study, false_alarms: float, noise_factor: float = 1.0) -> float:
    """The largest share of participants that any test can point out, if it accuses so many of the others.

    The lesser of two bounds: that of (epsilon, delta), and that of Gaussian releases with no credit for sampling
    (Dong, Roth & Su 2022, corollary 3.3). `noise_factor` is the part of the noise that the attacker does not know.
    """
    budget, normal = study.budget, NormalDist()
    precisions = (each.steps / noise**2 for each, noise in zip(budget.allotments, budget.noises, strict=True))
    mu = math.sqrt(sum(precisions)) / noise_factor
    by_epsilon = math.exp(min(budget.epsilon(noise_factor), 50)) * false_alarms + budget.delta
    return min(by_epsilon, normal.cdf(normal.inv_cdf(false_alarms) + mu))


def _publishing(study: Study) -> Publishing:
    later = of_release(study.budget.epsilon() if study.settings.is_private else None)
    will = "will be safe to publish" if later.is_safe else "will not be safe to publish without review"
    return replace(later, verdict=f"For subjects' privacy, the results {will}.")


def _private_risk(study: Study) -> list[str]:
    found, found_by_all = (
        math.ceil(100 * most_found(study, _FALSE_ALARMS, factor)) for factor in (1.0, study.honest_in_a_sum**-0.5)
    )
    return [
        "Suppose that someone already holds a person's scan, and tests whether that person took part. With a test "
        f"that wrongly points at 1 in 100 outsiders, they find at most {found} in 100 participants. Guessing finds 1.",
        f"That limit is proved, and holds for the coordinator too, with up to {study.settings.colluders} of the "
        f"hospitals on its side. With all other hospitals on its side, it is {found_by_all} in 100.",
        f"This study spends epsilon {study.settings.epsilon:g} in each hospital's ledger. Later studies of the same "
        "people add to that.",
    ]


def _exact_risk() -> list[str]:
    return [
        "This study has no differential privacy. The coordinator sees no hospital's values, but the sums are personal "
        "data, and a hospital that alters its code can rebuild others' subjects.",
        "Each hospital must accept that itself, with --no-dp. Ask first for a study with epsilon 8, and then for one "
        "with epsilon 50.",
        "Suppose that someone already holds a person's scan, and tests whether that person took part. With a test "
        "that wrongly points at 1 in 100 outsiders, they can find most participants: 75 to 100 in 100, in an audit on "
        "public data. In a study of patients, that reveals a diagnosis.",
        "One exact study makes a hospital's ledger unbounded for these people, for good. No later study of them fits "
        "under a cap on epsilon, and none can promise them a limit.",
    ]


def _terms(study: Study | EarlierStudy) -> dict[str, str]:
    terms = study.terms
    return {
        "Purpose": terms.purpose or _UNSTATED,
        "Responsible party": terms.responsible or _UNSTATED,
        "Ethics reference": terms.ethics or _UNSTATED,
        "Retention": terms.retention or _UNSTATED,
        "Withdrawal": terms.withdrawal or _UNSTATED,
        "Coordinator": study.coordinator.name,
        "Hospitals": listing((each.name for each in study.hospitals), len(study.hospitals)),
    }


def _layout(study: Study | EarlierStudy) -> list[str]:
    sides = " The hemispheres are lh (left) and rh (right)." if study.populations[0].hemisphere in ("lh", "rh") else ""
    return [
        "A template is one typical brain network for a population: a number for each pair of brain regions.",
        f"Populations: {listing((each.name for each in study.populations), len(study.populations))}, over "
        f"{max(len(each.regions) for each in study.populations)} regions ({study.atlas} atlas).{sides}",
        f"The measures, or views, that templates are made from: {listing(study.views, len(study.views))}.",
    ]


def _what_is_learnt(study: Study) -> list[str]:
    """Every setting that is not the default is named, so that none can be approved unseen."""
    settings, usual = study.settings, Settings()
    chosen = [
        f"{name} = {', '.join(map(str, value)) if isinstance(value, tuple) else value}"
        for name, value in msgspec.structs.asdict(settings).items()
        if value != getattr(usual, name) and name not in _LISTED_APART
    ]
    plan = (f"{each.name} (version {each.version})" for each in study.plan)
    return [
        *_layout(study),
        *study.coverage.sentences(),
        *(f"A statistical test of the contrast {name}, across the brain." for name in settings.contrasts),
        *(f"A model that predicts a subject's {name} from the brain." for name in [settings.predict] if name),
        f"The plan, beyond which hospitals answer nothing: {', '.join(plan)}.",
        f"Settings: {'; '.join([*chosen, 'the others'] if chosen else ['all'])} at their defaults. "
        + temporal_effect(study),
    ]


def _own_code(study: Study) -> list[str]:
    sentence = (
        f"This study runs the lead's own code, {study.settings.model}, at every hospital, with that user's rights and "
        "beside the subjects. No protection here holds against a file that means harm. Get it from the lead, have it "
        f"read, and name it with --model. Its SHA-256 is {study.settings.model_sha256}."
    )
    return [sentence] if ":" in study.settings.model else []


def _variables(study: Study) -> list[str]:
    groups, outcomes = [group for group in study.groups if group], study.settings.outcomes
    return [
        "Its brain measures, in the regions and views above.",
        *([f"Its group: {listing(groups, len(groups))}."] if groups else []),
        *(f"Its {name}, declared as {variable}." for name, variable in study.variables.items()),
        *([f"Its {listing(outcomes, len(outcomes))}."] if outcomes else []),
    ]


def _forecast(study: Study, subjects: int | None) -> list[str]:
    sizes, groups = [subjects] if subjects else _TYPICAL_SIZES, len({each.group for each in study.populations})
    if study.settings.is_private:
        templates = [expected_noise(study, size) for size in sizes]
    else:
        templates = [_size_forecast(study, subjects, groups)]
    return [*templates, *(sentence for size in sizes for sentence in forecast(study, size))]


def _size_forecast(study: Study, subjects: int | None, groups: int) -> str:
    least = least_subjects(study)
    holders = sum(map(len, study.coverage.groups_of.values())) / groups
    needed = groups * math.ceil(
        least * holders / min(map(study.coverage.fewest_holders, smallest_sums(study, study.names)))
    )
    rule = (
        f"With regional measures and hospitals and groups of equal size, the study needs {needed:,} subjects, "
        f"so that each cohort holds {least:,} in each population{'' if study.coverage.has_all_views else ' and view'}."
    )
    if subjects is None:
        return rule
    if subjects >= needed:
        return f"{subjects:,} subjects pass the size rule. {rule}"
    return (
        f"{subjects:,} subjects do NOT pass the size rule, so the hospitals would stop. {rule} "
        "Use --epsilon 8, or else --epsilon 50; or add subjects or views, or use larger cohorts or fewer regions."
    )
