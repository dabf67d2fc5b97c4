"""The smallest effect that a study can hope to find, so that its lead can choose epsilon before spending it."""

from ..core.study import Study
from ..statistics.panels import contrasts_of, panels_of
from ..statistics.private.contrast import expected_error

# An effect of this many standard errors reaches p < 0.05 four times in five.
FOR_POWER = 2.8
# Few effects of a diagnosis on the cortex are larger.
LARGE = 0.8


def smallest_effect(study: Study, subjects: float) -> float:
    """Cohen's d between two groups of `subjects` each, or between the halves of a study without groups."""
    if not study.settings.is_private:
        return _smallest_exact(study, subjects)
    return FOR_POWER * max(
        expected_error(study, panel.populations[0], _compared(study, subjects)) for panel in panels_of(study)
    )


def forecast(study: Study, subjects: float) -> str:
    """`subjects` are those of one population, at all hospitals. Empty for a study without contrasts."""
    if not study.settings.contrasts:
        return ""
    smallest = smallest_effect(study, subjects)
    sentence = (
        f"With about {subjects:,.0f} subjects in each population, a contrast can detect a Cohen's d of about "
        f"{smallest:.2f} (80% power at p < 0.05, before any correction)"
    )
    mend = "add subjects"
    if study.settings.is_private:
        sentence += f", against {_smallest_exact(study, subjects):.2f} without DP"
        mend += ", raise epsilon, or use fewer views or one hemisphere"
    return sentence + (f". Few effects are so large: {mend}." if smallest > LARGE else ".")


def _compared(study: Study, subjects: float) -> float:
    """In the view that the fewest hospitals can test."""
    coverage = study.coverage
    tested = [contrast.groups for contrast in contrasts_of(study)] or [()]
    able = min(
        coverage.view_counts(name for name in study.names if coverage.can_test(name, each)).min() for each in tested
    )
    return subjects * min(2, len(panels_of(study)[0].groups)) * (int(able) / len(study.names))


def _smallest_exact(study: Study, subjects: float) -> float:
    return FOR_POWER * 2 / _compared(study, subjects) ** 0.5
