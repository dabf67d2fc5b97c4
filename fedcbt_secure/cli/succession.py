"""A study that follows an earlier one: the cohorts that it can keep, and what its hospitals will be asked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from ..core.admission import cohort_digest, cohort_in_words
from ..core.study import Cohort, Study, default_cohorts
from ..errors import SettingsError
from ..secagg.protocol import LEAST_PARTIES
from ..text import listing


def with_kept_cohorts(study: Study, earlier: Study) -> Study:
    """As few of the earlier cohorts change as the rules allow, since each change needs its members' consent."""
    remains = [tuple(name for name in cohort if name in study.names) for cohort in earlier.cohorts]
    kept = [cohort for cohort in remains if _can_stand(study, cohort)]
    loose = tuple(name for name in study.names if not any(name in cohort for cohort in kept))
    while loose and kept and not _can_stand(study, loose):
        host = min(kept, key=lambda each: (not _can_stand(study, each + loose), each in earlier.cohorts, len(each)))
        kept.remove(host)
        loose = host + loose
    formed = list(map(tuple, default_cohorts(loose, study.settings)))
    if not all(_can_stand(study, cohort) for cohort in formed):
        formed = [loose] if loose else []
    return msgspec.structs.replace(study, cohorts=(*kept, *formed))


def _can_stand(study: Study, cohort: Cohort) -> bool:
    settings = study.settings
    needs_honest_member = settings.is_private and not study.protocol.survives_dropouts
    with suppress(SettingsError):
        study.coverage.require_hidden(cohort)
        return len(cohort) >= max(LEAST_PARTIES, settings.colluders + 1 if needs_honest_member else 0)
    return False


def differences(study: Study, earlier: Study) -> Iterator[str]:
    for what, now, then in (
        ("hospitals", study.names, earlier.names),
        ("views", study.views, earlier.views),
        ("populations", [each.name for each in study.populations], [each.name for each in earlier.populations]),
    ):
        if added := [name for name in now if name not in then]:
            yield f"New {what}: {_all(added)}."
        if gone := [name for name in then if name not in now]:
            yield f"No longer among the {what}: {_all(gone)}."
    if not {each.regions for each in study.populations} <= {each.regions for each in earlier.populations}:
        yield "The regions differ."
    for name, value in msgspec.structs.asdict(study.settings).items():
        if value != (before := getattr(earlier.settings, name)):
            yield f"{name}: {_value(value)} (was {_value(before)})."


def what_hospitals_are_asked(study: Study, earlier: Study) -> Iterator[str]:
    """As far as the two files show. A hospital's ledger also knows its other studies, and its subjects."""
    yield "Every hospital must approve the new fingerprint, with --approve."
    veterans = [name for name in study.names if study.identities[name] == earlier.identities.get(name)]
    moved: dict[tuple[str, str], list[str]] = {}
    for name in veterans:
        if cohort_digest(study, name) != cohort_digest(earlier, name):
            moved.setdefault((cohort_in_words(earlier, name), cohort_in_words(study, name)), []).append(name)
    ran = f"if they took part in '{earlier.name}'"
    for (then, now), names in moved.items():
        change = "has a new key" if then == now else f"was {then}, and is now {now}"
        yield f"{_all(names)} must also pass --allow-change, {ran}: their cohort {change}."
    if veterans and _has_other_subjects(study, earlier):
        yield f"{_all(veterans)} must also pass --allow-change, {ran}: the templates are of other sets of subjects."
    elif unmoved := [name for name in veterans if not any(name in names for names in moved.values())]:
        yield f"{_all(unmoved)} keep their cohort, and need --allow-change only if their subjects have changed."
    if veterans:
        yield from _about_epsilon(study, earlier)


def _has_other_subjects(study: Study, earlier: Study) -> bool:
    def test_subjects(each: Study) -> tuple[object, ...]:
        settings = each.settings
        return (settings.holdout, settings.seed, settings.is_private) if settings.holdout else ()

    has_new_group = not {each.group for each in study.populations} <= {each.group for each in earlier.populations}
    return has_new_group or test_subjects(study) != test_subjects(earlier)


def _about_epsilon(study: Study, earlier: Study) -> Iterator[str]:
    now, then = study.settings.epsilon, earlier.settings.epsilon
    if now and then:
        yield f"Both studies together spend epsilon {now + then:g} of any cap that a hospital has set."
        how = "with `fedcbt ledger close`" if earlier.format == study.format else "when it joins this study"
        yield f"If '{earlier.name}' is unfinished, a hospital gets back what it did not draw {how}."
    elif now:
        yield (
            f"'{earlier.name}' had no DP, so epsilon does not cover both studies, and a hospital that took part and "
            "has since set an epsilon_cap will refuse."
        )
    elif then:
        yield "This study has no DP, so a hospital that requires DP or has an epsilon_cap will refuse."
    if now and len(study.blocks) > 1 and not study.protocol.survives_dropouts:
        share = (study.honest_in_a_sum / (len(study.names) - study.settings.colluders)) ** 0.5
        yield (
            f"One cohort of all would leave {share:.0%} of this study's noise, but needs --allow-change from every "
            f"hospital. For that, add --cohort {','.join(study.names)}."
        )


def _all(names: Sequence[str]) -> str:
    return listing(names, len(names))


def _value(value: object) -> str:
    return "not set" if value in (None, ()) else _all(value) if isinstance(value, tuple) else str(value).lower()
