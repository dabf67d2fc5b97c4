"""contrast.csv, and what a summary says of it: from estimates to intervals, p-values and false discovery rates."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pandas as pd

from ..analyses.formula import GROUP
from ..analyses.linear import Fitted, Tested
from ..core.batches import Batch
from ..core.course import Outcome
from ..core.study import Study
from ..learning.estimates import LEVEL, Estimate, false_discovery_rates
from ..learning.regression import Array
from ..text import listing
from .summary import PLURALS, ContrastSummary, Kind

COLUMNS = [
    *("hemisphere", "kind", "view", "region", "other_region"),
    *("effect", "se", "low", "high", "d", "p", "q", "contrast", "i2", "p_heterogeneity"),
    *("subjects", "effect_random", "se_random", "p_random", "q_random", "tau2", "falls_without", "f", "df", "df_resid"),
]
# An effect of this many standard errors reaches p < 0.05 four times in five.
FOR_POWER = 2.8
# Few effects of a diagnosis on the cortex are larger.
LARGE = 0.8


def contrast_table(study: Study, outcome: Outcome) -> pd.DataFrame | None:
    """A row for each contrast and measure. None for a study without contrasts."""
    tables = [_rows(study, fitted, tested) for fitted, tested in _tests(outcome)]
    return pd.concat(tables, ignore_index=True) if tables else None


def contrast_summaries(study: Study, outcome: Outcome, table: pd.DataFrame | None) -> tuple[ContrastSummary, ...]:
    """One for each contrast and hemisphere. Asymmetries and outcomes belong to no hemisphere."""
    if table is None:
        return ()
    return tuple(
        _summary(study, fitted, tested, str(hemisphere), rows)
        for fitted, tested in _tests(outcome)
        for hemisphere, rows in table[table["contrast"] == tested.contrast.name].groupby("hemisphere", sort=False)
    )


def contrast_cautions(study: Study, outcome: Outcome) -> Iterator[str]:
    """A test that could find nothing must not be read as showing that nothing is there."""
    for fitted, tested in _tests(outcome):
        name, groups = tested.contrast.name, tested.contrast.groups
        if lacking := [each for each in outcome.hospitals["linear"] if not study.coverage.can_test(each, groups)]:
            whose = f"the subjects of {listing(lacking, 20)}"
            yield f"The contrast {name} compares within hospitals, so {whose} only help to adjust it."
        errors = (tested.estimate.se / np.sqrt(fitted.fit.sums.variances))[np.isfinite(tested.estimate.se)]
        if not len(errors):
            yield f"The contrast {name} could not be tested: {_why_untested(study, fitted)}."
        elif study.settings.is_private and FOR_POWER * np.median(errors) > LARGE:
            yield (
                f"In the contrast {name}, DP noise hides even a Cohen's d of {LARGE:g}, so finding nothing says "
                "little. Add subjects or raise epsilon."
            )


def own_effects(outcome: Outcome, subjects: Sequence[Batch]) -> pd.DataFrame:
    """One hospital's own exact effects, from `hospital.gate.subjects`. They are for its own page, and never sent.

    The rows are those of `contrast_table`. Beside its labels, `contrast`, `effect` and `se`, they have `own_effect`,
    `own_se` and `own_subjects`. An effect is NaN for a joint test, and where the hospital alone cannot estimate it.
    """
    tables = []
    for fitted in outcome.results.get("linear", ()):
        sums = fitted.fit.design.regression.exact_sums(subjects)
        for tested in fitted.tests:
            effect, se = _in_own_units(fitted, tested, tested.estimate)
            own_effect, own_se = _in_own_units(fitted, tested, sums.estimate(tested.contrast.matrix))
            columns = {"effect": effect, "se": se, "own_effect": own_effect, "own_se": own_se}
            named = {"contrast": tested.contrast.name, **columns, "own_subjects": sums.subjects.astype(int)}
            tables.append(pd.DataFrame(fitted.model.measures.labels() | named))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _tests(outcome: Outcome) -> list[tuple[Fitted, Tested]]:
    return [(fitted, tested) for fitted in outcome.results.get("linear", ()) for tested in fitted.tests]


def _unit(fitted: Fitted, tested: Tested) -> Array | float:
    """Of a standardised effect. A joint test has no one effect."""
    is_joint = len(tested.contrast.matrix) > 1
    return np.nan if is_joint else fitted.fit.features.spreads / fitted.model.unit(tested.contrast, fitted.scales)


def _in_own_units(fitted: Fitted, tested: Tested, estimate: Estimate) -> tuple[Array, Array]:
    return estimate.effects[0] * _unit(fitted, tested), estimate.se * _unit(fitted, tested)


def _rows(study: Study, fitted: Fitted, tested: Tested) -> pd.DataFrame:
    from scipy.special import chdtrc, stdtrit  # slow to import

    estimate, families, sums = tested.estimate, fitted.model.measures.families.values(), fitted.fit.sums
    (effect, se), p = _in_own_units(fitted, tested, estimate), estimate.p()
    distinct, places = np.unique(estimate.df_resid.round(), return_inverse=True)
    reach = stdtrit(distinct, 1 - LEVEL / 2)[places] * se
    counted = sums.subjects * fitted.subjects.sum() / fitted.fit.design.subjects  # under DP, the better count
    columns = fitted.model.measures.labels() | {
        "effect": effect,
        "se": se,
        "low": effect - reach,
        "high": effect + reach,
        "d": np.where(np.isnan(effect), np.nan, estimate.effects[0] / np.sqrt(np.maximum(sums.variances, 1e-300))),
        "p": p,
        "q": false_discovery_rates(p, families),
        "contrast": tested.contrast.name,
        "subjects": counted.round().astype(int),
        "falls_without": np.nan if tested.falls is None else tested.falls,
        "f": estimate.statistic,
        "df": len(tested.contrast.matrix),
        "df_resid": estimate.df_resid.clip(0).round().astype(int),
    }
    if random := tested.random:
        df, p = np.where(np.isnan(random.estimate.se), np.nan, random.hospitals - 1), random.estimate.p()
        columns["effect_random"], columns["se_random"] = _in_own_units(fitted, tested, random.estimate)
        columns |= {
            "p_random": p,
            "q_random": false_discovery_rates(p, families),
            "tau2": np.where(np.isnan(df), np.nan, random.tau2 * _unit(fitted, tested) ** 2),
            "i2": 1 - df / np.maximum(random.cochran, df),
            "p_heterogeneity": chdtrc(df, random.cochran),
        }
    held = fitted.model.formula.levels_of(GROUP)
    means = {f"mean_{study.groups[group]}": own for group, own in zip(held, fitted.means, strict=False)}
    means = {name: np.where(np.isnan(estimate.se), np.nan, own) for name, own in means.items()}
    return pd.DataFrame(columns | means).reindex(columns=[*COLUMNS, *means])


def _summary(study: Study, fitted: Fitted, tested: Tested, hemisphere: str, rows: pd.DataFrame) -> ContrastSummary:
    model, contrast, rows = fitted.model, tested.contrast, rows[rows["q"].notna()]
    kinds: list[Kind] = [kind for kind in model.measures.families if (rows["kind"] == kind).any()]

    def counts(is_counted: pd.Series) -> dict[Kind, int]:
        return {kind: int((is_counted & (rows["kind"] == kind)).sum()) for kind in kinds}

    others = [name for place, name in enumerate(model.formula.names) if place not in contrast.terms]
    summary = ContrastSummary(
        name=contrast.name,
        hemisphere=hemisphere,
        groups=contrast.groups,
        adjusted_for=("site", *others),
        subjects=int(rows["subjects"].max() if len(rows) and not study.settings.is_private else fitted.subjects.sum()),
        hospitals=fitted.hospitals,
        tested=counts(rows["q"].notna()),
        found=counts(rows["q"] < LEVEL),
        sentence="",
        formula=" + ".join(model.formula.names),
        subset=model.subset.text,
        df=len(contrast.matrix),
        by_group={group: int(count) for group, count in zip(study.groups, fitted.subjects, strict=True) if group},
        least_subjects=int(rows["subjects"].min()) if len(rows) else 0,
        found_random=counts(rows["q_random"] < LEVEL) if rows["q_random"].notna().any() else {},
        falling={} if tested.falls is None else counts((rows["q"] < LEVEL) & (rows["falls_without"] > 0)),
    )
    return msgspec.structs.replace(summary, sentence=" ".join(_sentences(study, fitted, summary)))


def _sentences(study: Study, fitted: Fitted, summary: ContrastSummary) -> Iterator[str]:
    def listed(counts: dict[Kind, int]) -> str:
        return " and ".join(f"{count:,}" + f" {PLURALS[kind]}" * (len(counts) > 1) for kind, count in counts.items())

    is_private, is_plain = study.settings.is_private, summary.groups and "/" not in summary.name
    title = (" minus ".join(summary.groups) if is_plain else summary.name) + " (a joint test)" * (summary.df > 1)
    title += f" in {summary.hemisphere}" * bool(summary.hemisphere) + f", among {summary.subset}" * bool(summary.subset)
    if not summary.tested:
        yield f"Contrast {title} could not be tested: {_why_untested(study, fitted)}."
        return
    found = (f"{summary.found[kind]:,} of {count:,} {PLURALS[kind]}" for kind, count in summary.tested.items())
    least = "" if is_private or summary.least_subjects == summary.subjects else f"{summary.least_subjects:,} to "
    yield (
        f"Contrast {title}, adjusted for {listing(summary.adjusted_for, 20)}, in {'about ' * is_private}{least}"
        f"{summary.subjects:,} subjects at {summary.hospitals} hospitals: {' and '.join(found)} pass a false discovery "
        f"rate of {LEVEL:.0%}{' over both hemispheres' * (len(study.panels) > 1 and bool(summary.hemisphere))}."
    )
    if summary.found_random:
        yield f"With random effects for hospitals, {listed(summary.found_random)} pass."
    if summary.falling and any(summary.found.values()):
        yield f"Of the findings, {listed(summary.falling)} fall when some one hospital is left out."
    if is_private and not summary.falling:
        yield "DP noise hides hospitals' own effects, so random effects and leaving one out are not given."


def _why_untested(study: Study, fitted: Fitted) -> str:
    if fitted.lost:
        return (
            f"DP noise hides how {listing(fitted.lost)} {'vary' if fitted.lost[1:] else 'varies'} within hospitals, "
            "beyond the other terms, so no adjustment could be trusted. Declare ranges near the data's, or raise "
            "epsilon. Drop a number that is constant or follows from other terms, and declare the levels of one that a "
            "whole hospital shares"
        )
    if study.settings.is_private:
        return "DP noise hides whether it varies within hospitals, beyond the other terms"
    return "it, or the measures, do not vary within hospitals beyond the other terms"
