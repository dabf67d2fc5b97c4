"""An audit in a privacy officer's words: a verdict on the study as planned, its findings, and what to change."""

from collections.abc import Iterator
from typing import NamedTuple

from ..lab.audits.attack import USE_DP
from ..lab.audits.suite import Audit
from ..lab.intervals import Record

CAVEAT = "A failed attack proves nothing: a better one may exist. Only differential privacy (DP) gives a guarantee."
SOURCES = {
    "template": "the published template",
    "direct": "the direct template",
    "view-means": "the views' mean networks",
    "contrast": "the contrasts",
    "model": "the predictor's weights",
    "transcript": "the sums that the coordinator and the hospitals see",
    "all": "these results together",
}
# Ten times what guessing finds.
_MANY_FOUND = 0.1
_ON = ("claim", "subjects", "hospital")


class Finding(NamedTuple):
    """`size` runs from 0 to 1. `with_dp` is the same figure in the study that a plan without DP is compared with."""

    attack: str
    on: str
    is_harm: bool
    size: float
    result: str
    with_dp: str
    mend: str

    @property
    def sentence(self) -> str:
        return f"{self.attack}: {self.result}."


def findings_of(audit: Audit) -> list[Finding]:
    """About the study as planned, the worst first."""
    found = [*_of_epsilon(audit), *_of_membership(audit), *_of_leakage(audit)]
    return sorted(found, key=lambda each: (not each.is_harm, _ON.index(each.on), -round(each.size, 1)))


def verdict_on(audit: Audit) -> str:
    epsilon, harmed = audit.planned.epsilon, {each.on for each in findings_of(audit) if each.is_harm}
    if epsilon is None:
        seen = ", and the audit exposed subjects" if "subjects" in harmed else ", so nothing bounds what it shows"
        return f"As planned, this study has no differential privacy{seen}. Treat its sums and results as personal data."
    planned = f"As planned, with differential privacy at epsilon {epsilon:g}"
    if "claim" in harmed:
        return f"Do not run this study. It is planned with epsilon {epsilon:g}, and the audit proved that claim false."
    if "subjects" in harmed:
        return f"{planned}, this study still exposed subjects."
    tried = "any attack that was tried" if audit.is_whole else "the part of the audit that was run"
    return f"{planned}, this study exposed no subject to {tried}."


def changes_to(audit: Audit) -> list[str]:
    mends = [each.mend for each in findings_of(audit) if each.is_harm and each.mend]
    if audit.planned.is_private:
        use_dp = f"Lower the epsilon from {audit.planned.epsilon:g}."
    else:
        mends.insert(0, USE_DP)
        use_dp = f"Give the study differential privacy, with --epsilon {audit.private.epsilon:g} or less."
        use_dp += " Harmonising must then go." * audit.planned.harmonise
    return [use_dp + cost_of(audit) if mend == USE_DP else mend for mend in dict.fromkeys(mends)]


def cost_of(audit: Audit) -> str:
    rows = [row for row in audit.results.get("tradeoff", ()) if row["epsilon"] == audit.private.epsilon]
    if not rows:
        return ""
    row = min(rows, key=lambda row: abs(row["hospitals"] - audit.hospitals))
    cost = f" The template then correlates at {row['correlation_with_exact']:.3f} with the exact one"
    if "group_difference_kept" in row:
        cost += f", and the groups' difference at {row['group_difference_kept']:.2f}"
    for name, words in (("r_squared", "R squared"), ("auc", "AUC")):
        if name in row:
            cost += f"; the predictor's {words} is {row[name]:.2f}, against {row[f'{name}_without_dp']:.2f}"
    return f"{cost}."


def plain_findings(audit: Audit) -> list[str]:
    """The verdict, what succeeded or else what came nearest, and what to change."""
    findings = findings_of(audit)
    worst = [each for each in findings if each.is_harm] or findings[:2]
    changes = [f"To change: {each}" for each in changes_to(audit)]
    return [verdict_on(audit), *(each.sentence for each in worst), *changes, CAVEAT]


def is_disproved(audit: Audit) -> bool:
    return any(record["empirical_epsilon"] > record["claimed_epsilon"] for record in audit.results.get("epsilon", []))


def _of_epsilon(audit: Audit) -> Iterator[Finding]:
    """A study without DP makes no claim, so its audit tries only that of the study with which it is compared."""
    for record in audit.results.get("epsilon", []) if audit.planned.is_private or is_disproved(audit) else ():
        claim = "contradicts" if is_disproved(audit) else "agrees with"
        yield Finding(
            "Planted subjects test the noise",
            "claim" if is_disproved(audit) else "hospital",
            is_disproved(audit),
            0.0,
            f"epsilon is at least {record['empirical_epsilon']:.2f}, which {claim} {record['claimed_epsilon']:g}",
            "",
            "Report the false epsilon, as SECURITY.md describes.",
        )


def _of_membership(audit: Audit) -> Iterator[Finding]:
    """One finding for whoever reads the published results, and one for whoever sees the sums."""

    def worst(epsilon: float | None, is_published: bool) -> Record:
        rows = (row for row in audit.results["membership"] if row["epsilon"] == epsilon)
        return max((row for row in rows if (row["target"] != "transcript") == is_published), key=_found)

    for is_published in (True, False) if "membership" in audit.results else ():
        row, private = worst(audit.planned.epsilon, is_published), worst(audit.private.epsilon, is_published)
        yield Finding(
            f"Someone who holds candidates' scans looks for them in {SOURCES[row['target']]}",
            "subjects",
            _found(row) >= _MANY_FOUND,
            _found(row),
            f"{_found(row):.0%} of those who took part were picked out, and 1% of the others",
            f"{_found(private):.0%}",
            USE_DP,
        )


def _found(row: Record) -> float:
    return row["tpr_at_1_percent_fpr"]


def _of_leakage(audit: Audit) -> Iterator[Finding]:
    """Where noise plays no part, an attack has one row, which holds with and without DP."""
    rows = [row for row in audit.results.get("leakage", []) if row["applies"]]
    private = {row["attack"]: row for row in rows}
    for exact in (row for row in rows if not row["epsilon"]):
        row = private[exact["attack"]] if audit.planned.is_private else exact
        if row["on"] == "subjects":
            result, with_dp = f"{row['recovered']:.0%} of those attacked were rebuilt", "{:.0%}"
        else:
            result, with_dp = f"a likeness of {max(0, row['recovered']):.2f} to one hospital's own values", "{:.2f}"
        with_dp = with_dp.format(max(0, private[row["attack"]]["recovered"]))
        yield Finding(row["meaning"], row["on"], row["succeeded"], row["recovered"], result, with_dp, row["mend"])
