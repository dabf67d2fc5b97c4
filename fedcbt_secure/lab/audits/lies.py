"""Attacks by a party that lies. Hospitals derive each query themselves, but from sums that others have a hand in."""

from contextlib import suppress

import numpy as np

from ...core.course import Asked
from ...errors import StudyStopped
from .attack import USE_DP, Attack, Score, Target
from .inversion import StepsMisfit, WeiszfeldStep, is_step, solve
from .victims import made_up
from .watching import Watched, rows_of

Array = np.ndarray

# A lie weighs as much as this many subjects.
_LOUD = 1e6
# Templates lie this many mean edge weights from the subjects' centre, where their closeness differs the most.
_RADIUS = 0.25


class Steering(Attack):
    """The lie is a crowd of one made-up subject, and so the next template is that subject."""

    name, who, mend = "steering-direct", "A hospital that alters its code", USE_DP
    how = "steers the template to places from which the others' subjects can be solved"
    is_by_hospital = True

    def run(self, target: Target) -> Score:
        victims = target.victims()
        local = target.study(victims.sites, method="direct", view_means=False)
        steps = steered(local, local.study.names[-1] if self.is_by_hospital else None)
        if len(steps) < 3:
            return Score(0.0)
        count = sum(map(len, victims.members[: -1 if self.is_by_hospital else None]))
        divisor = local.results["scaling"].divisors[0]
        misfit = StepsMisfit(steps, len(victims.members[0].regions))
        return Score(*victims.judge(solve([misfit], victims.usual(divisor), count), slice(count)))


class ForgedSums(Steering):
    """The same by the coordinator alone, which cannot make the tag of a false sum."""

    name, who, defence = "rebuild-subjects", "The coordinator", "checked-sums"
    how, mend = "forges sums, to steer the template to where subjects can be solved", ""
    is_by_hospital, meets_noise = False, False


def steered(local: Watched, liar: str | None, aim: Array | None = None) -> list[WeiszfeldStep]:
    """The honest hospitals' steps, at the `aim` or else in each new direction in which their subjects vary."""
    steps: list[WeiszfeldStep] = []

    def lie(asked: Asked) -> Array | None:
        if not (is_step(asked) and steps):
            return None
        place = _next_probe(steps) if aim is None else aim
        return _LOUD * rows_of(local.study, asked, made_up(place[None] * local.results["scaling"].divisors))[0]

    with suppress(StudyStopped):
        for opened in local.sums(lie=lie, liar=liar):
            if is_step(opened.asked):
                steps.append(WeiszfeldStep.of(opened, local.results["scaling"]))
    return steps


def _next_probe(steps: list[WeiszfeldStep]) -> Array:
    """Each step gives a weighted mean of the subjects. What is new in the last is where to look next (Lanczos)."""
    first, *later = steps
    news = [each.mean - first.mean for each in later] or [first.mean - first.template]
    direction = np.linalg.qr(np.transpose(news))[0][:, -1]
    return first.mean + _RADIUS * len(direction) ** 0.5 * direction
