"""A study in plain words, for the people who must approve it and for its report."""

import msgspec

from ..analyses.size import least_subjects
from ..core.study import Study
from ..secagg.protocol import LEAST_PARTIES
from ..text import listing


class AccountedRelease(msgspec.Struct, frozen=True, kw_only=True):
    """One release of a DP study, with its share of the budget."""

    purpose: str
    what: str
    first_step: int = 0
    steps: int
    sample_rate: float
    noise_multiplier: float
    share: float


class PrivacyAccount(msgspec.Struct, frozen=True, kw_only=True):
    """Every release of a DP study with its share of the budget, and what they add up to."""

    epsilon: float
    delta: float
    epsilon_if_all_peers_collude: float
    colluders: int
    populations_a_subject: int = 1
    releases: tuple[AccountedRelease, ...]


def is_protected(study: Study) -> bool:
    return study.protocol.hides_inputs and study.threshold >= LEAST_PARTIES


def privacy_account(study: Study) -> PrivacyAccount | None:
    if not study.settings.is_private:
        return None
    budget = study.budget
    return PrivacyAccount(
        epsilon=float(budget.epsilon()),
        delta=budget.delta,
        epsilon_if_all_peers_collude=float(budget.epsilon(study.honest_in_a_sum**-0.5)),
        colluders=study.settings.colluders,
        releases=tuple(
            AccountedRelease(
                purpose=f"{each.analysis}/{each.release}",
                what=study.release(each.analysis, each.release).what,
                steps=each.steps,
                sample_rate=each.sample_rate,
                noise_multiplier=float(noise),
                share=share,
            )
            for each, noise, share in zip(budget.allotments, budget.noises, budget.shares, strict=True)
        ),
    )


def statement(study: Study) -> dict[str, list[str]]:
    """Sentences under headings."""
    return {
        "What stays at a hospital": ["Every subject's id, measurements and network.", *_releases(study, is_kept=True)],
        "What leaves a hospital": _releases(study, is_kept=False),
        "Who sees what": _who_sees(study),
        "What each hospital checks": _checks(study),
        "What would break this": _what_breaks(study),
        "Differential privacy": _differential_privacy(study),
    }


def temporal_effect(study: Study) -> str:
    if not any(release.is_round for release in study.releases.values()) or study.settings.aggregation == "plain":
        return "Temporal weighting is not used."
    if study.blocks_a_round == len(study.blocks):
        why = "there is one cohort" if len(study.cohorts) == 1 else "the fraction selects every cohort"
        return (
            f"Temporal weighting has no effect while everyone is there: {why}, so all hospitals train in every round."
        )
    return (
        f"In each round {study.blocks_a_round} of the {len(study.blocks)} cohorts will train, and "
        "hospitals that trained recently weigh more."
    )


def _releases(study: Study, *, is_kept: bool) -> list[str]:
    """The plan's releases, each with its share of the budget. Those that are worded alike go together."""
    budget = study.budget if study.settings.is_private else None
    shares = dict(zip((each[:2] for each in budget.allotments), budget.shares, strict=True)) if budget else {}
    alike: dict[tuple[str, str], list[tuple[int, float]]] = {}
    for (analysis, name), release in study.releases.items():
        if (release.kind == "own sum") == is_kept:
            alike.setdefault((analysis, release.what), []).append((release.steps, shares.get((analysis, name), 0)))
    sentences = []
    for (analysis, what), parts in alike.items():
        steps, share = sum(steps for steps, _ in parts), sum(share for _, share in parts)
        cost = f"; {_percent(share)} of the budget" if share else "; no further budget" if budget else ""
        sums = f"up to {steps:,} sums" if steps > 1 else "one sum"
        sentences.append(f"{what[0].upper()}{what[1:]} ({analysis}: {sums}{cost}).")
    return sentences


def _who_sees(study: Study) -> list[str]:
    if not is_protected(study):
        return ["UNPROTECTED: the coordinator can read what each hospital sends. This is a baseline for experiments."]
    if study.protocol.survives_dropouts:
        seen = (
            f"The coordinator can open a sum over any {study.threshold} or more of the {len(study.names)} hospitals. "
            "This gives up the cohort rule: by comparing sums it could estimate one hospital's share, and only "
            "differential privacy limits what that reveals about a subject."
        )
    else:
        cohorts = "; ".join(listing(cohort, len(cohort)) for cohort in study.cohorts)
        seen = (
            "The coordinator can open only sums over whole cohorts, which are fixed sets of hospitals, and each "
            f"hospital checks that. Cohorts: {cohorts}."
        )
    return [
        "All that leaves a hospital is masked, so that it is random on its own. The masks cancel only in a sum.",
        seen,
        "Every hospital sees the same sums as the coordinator.",
        "The coordinator also sees who is connected, and when each hospital replies.",
        "If a hospital stops at a check of its own data, such as that on units, the coordinator learns at which.",
    ]


def _checks(study: Study) -> list[str]:
    checks = [
        "It checks every sum that the coordinator opens, and works out each question and the result for itself. A "
        "coordinator that acts alone can withhold a result, but can neither choose a question nor falsify a sum."
    ]
    if study.settings.is_private:
        checks.append("The coordinator denoises the templates. Each hospital checks that they stay within the noise.")
    if not study.coverage.is_complete:
        checks.append("It goes on only if, in each cohort, every view and group is held by none or by at least three.")
    if not study.settings.is_private:
        least = least_subjects(study)
        checks.append(
            f"It goes on only if the smallest sum holds at least {least} subjects in each group, since the results "
            "for fewer could be solved for their regional measures. That guards against accidents, and is no proof."
        )
    return checks


def _what_breaks(study: Study) -> list[str]:
    if study.settings.is_private:
        return [
            f"The stated epsilon holds if the coordinator and up to {study.settings.colluders} of the hospitals share "
            "all they know. If more do, the larger epsilon below holds.",
            "A coordinator with one hospital on its side can falsify the result.",
            "A person whose data is at two hospitals counts as two subjects, and is protected less.",
        ]
    return [
        "All other members of a hospital's cohort, together with the coordinator, can work out what it sent.",
        "A hospital that alters its code can steer later questions, and so rebuild others' subjects. With the "
        "coordinator it can also falsify the result. Only differential privacy gives a guarantee.",
        "Whoever holds the results of two studies that differ in one hospital or subject can subtract them.",
        *_what_holdings_show(study),
    ]


def _what_holdings_show(study: Study) -> list[str]:
    names = [name for cohort in study.cohorts for name in study.coverage.standing_out(cohort)]
    sentence = (
        f"Two sums, of different views or groups, differ by one hospital alone: {listing(names, len(names))}. "
        "Comparing them can show its size, and more of its mean networks than a cohort's mean does."
    )
    return [sentence] if names else []


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _differential_privacy(study: Study) -> list[str]:
    account = privacy_account(study)
    if account is None:
        return [
            "Off. Sums and templates are exact, so someone who holds a subject's scan can test whether it took part."
        ]
    return [
        f"On, for adding or removing one subject: epsilon {account.epsilon:.3g} and delta {account.delta:g} "
        "for all that leaves a hospital together. A smaller epsilon protects more.",
        f"If every other hospital colludes with the coordinator: epsilon {account.epsilon_if_all_peers_collude:.3g}.",
    ]
