"""What a reader of a result must know first. The terminal, the API and the report all show these sentences."""

from collections.abc import Iterator

from ..analyses.size import too_small
from ..core.course import Outcome
from ..core.study import Study
from ..text import listing
from .consent import is_protected
from .contrasts import contrast_cautions
from .noise import is_noise, template_error
from .predictor import predictor_cautions
from .training import training_cautions

UNPROTECTED = "This run was unprotected: its coordinator could read each hospital's updates."
_USELESS_DIVISOR_ERROR = 0.5
_USELESS_SCORE_NOISE = 0.1  # in mean edge weights, of which a usual distance is about 0.65


def cautions(study: Study, outcome: Outcome, population: int) -> Iterator[str]:
    yield from _noise(outcome, population)
    if not is_protected(study):
        yield UNPROTECTED
    if ":" in study.settings.protocol:
        yield f"This run used {study.settings.protocol}, a protocol whose protection is only its author's claim."
    yield from _holdings(study, population)
    yield from _absences(study, outcome)
    yield from contrast_cautions(study, outcome)
    yield from training_cautions(study, outcome, population)
    for term in outcome.results["combat"].confounded if "combat" in outcome.results else ():
        yield (
            f"The term {listing([term])}, or a level of it, varies within no scanner, so harmonising removed any "
            "effect of it together with the scanners'."
        )
    yield from predictor_cautions(outcome)
    if outcome.results.get("size") is False:
        yield f"Real hospitals would refuse this study. {too_small(study)}"


def _noise(outcome: Outcome, population: int) -> Iterator[str]:
    median, networks = outcome.results["template"][population], outcome.results["scaling"]
    mend = "Add subjects, raise epsilon or use fewer regions and views."
    if is_noise(median):
        error = template_error(median, networks)
        yield f"This template is mostly DP noise: its edges are off by about {error:.0%} of the mean weight. {mend}"
    elif networks.error > _USELESS_DIVISOR_ERROR:
        yield f"The divisors are DP noise, so the template's pattern holds but its units are unknown. {mend}"
    if outcome.results.get("scores", {}).get("noise", 0) > _USELESS_SCORE_NOISE:
        yield "The score on the holdout is too noisy to judge a template by. Add subjects or raise epsilon."


def _holdings(study: Study, population: int) -> Iterator[str]:
    coverage, holders = study.coverage, study.coverage.holders(population)
    if others := [name for name in study.names if name not in holders]:
        yield f"The group {study.populations[population].group} is not held by {listing(others, 20)}."
    counts = zip(study.views, coverage.view_counts(holders), strict=True)
    if scarce := [f"{view} by {count}" for view, count in counts if count < len(holders)]:
        yield (
            f"Of {len(holders)} hospitals, only some hold each view: {listing(scarce, len(scarce))}. All views count "
            "equally in the template."
        )


def _absences(study: Study, outcome: Outcome) -> Iterator[str]:
    lacking: dict[tuple[str, ...], list[str]] = {}
    for planned in study.plan:
        if planned.name not in outcome.results:
            yield f"The analysis '{planned.name}' has no result: the coordinator ended it, as when a cohort is dropped."
        elif absent := tuple(
            name for name in study.names if name not in outcome.hospitals.get(planned.name, study.names)
        ):
            lacking.setdefault(absent, []).append(planned.name)
    for absent, analyses in lacking.items():
        yield f"The cohort of {listing(absent, 20)} was dropped, and is not in these results: {listing(analyses, 20)}."
