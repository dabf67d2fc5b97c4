"""The files and the report of an audit."""

from pathlib import Path

import msgspec

from ..files import write_json, write_records
from ..lab.audits.suite import Audit
from ..lab.intervals import Record, with_intervals
from ..results.records import versions
from ..text import assignments
from . import charts
from .page import Page
from .publishing import POOLED

FORMAT = 1


def plain_findings(audit: Audit) -> list[str]:
    """The audit in a few sentences, for a privacy officer."""
    results, epsilon, sentences = audit.results, audit.private.epsilon, []
    if "leakage" in results:
        sentences += _leakage_findings(results["leakage"], audit)
    if "membership" in results:
        exact, private = (
            max(r["tpr_at_1_percent_fpr"] for r in results["membership"] if bool(r["epsilon"]) == dp)
            for dp in (False, True)
        )
        sentences.append(
            f"Someone who holds the candidates' scans picked out {exact:.0%} of those who took part, while wrongly "
            f"accusing 1% of the others. With DP at epsilon {epsilon:g}, they picked out {private:.0%}."
        )
    for record in results.get("epsilon", []):
        verdict = (
            "THE CLAIM IS FALSE: do not run this study" if is_disproved(audit) else "that does not contradict the claim"
        )
        sentences.append(
            f"The study claims epsilon {epsilon:g}. Subjects planted in its {record['release']} showed it to be at "
            f"least {record['empirical_epsilon']:.2f}; {verdict}."
        )
    if "tradeoff" in results:
        near = min(
            results["tradeoff"],
            key=lambda r: (abs(r["epsilon"] - epsilon), abs(r["hospitals"] - audit.hospitals)),
        )
        kept = near.get("group_difference_kept")
        sentences.append(
            f"At epsilon {near['epsilon']:g} the template correlates at {near['correlation_with_exact']:.3f} with the "
            "one without DP."
            + ("" if kept is None else f" The difference between groups correlates at {kept:.2f} with the true one.")
        )
    return [*sentences, "A failed attack proves nothing: a better one may exist. Only DP gives a guarantee."]


def _leakage_findings(records: list[Record], audit: Audit) -> list[str]:
    score = {record["schedule"]: record["recovered"] for record in records}
    allowed = {record["schedule"]: record.get("cohort_mean_gives") for record in records}
    if "holders" in score:
        return [
            f"A curious coordinator recovered a hospital's own network with a score of {score['holders']:.2f} (0 is "
            f"nothing, 1 is all); the mean of its cohort's holders, which it is meant to see, gives "
            f"{allowed['holders']:.2f}. Alone with a view or a group in its cohort, which is refused, it was "
            f"{score['holders-undefended']:.2f}.",
            f"It recovered a hospital's own update with a score of {score['cohorts']:.2f}; the mean of its cohort "
            f"gives {allowed['cohorts']:.2f}.",
            "The hospitals differ in views or groups, so no other attack was made: for those, audit what they share. "
            "One that is alone in its cohort in lacking something is hidden less well, as its consent sheet says.",
        ]
    routes = ("steering-direct", "steering-training")
    steered = max(score[name] for name in (*routes, "steering-summaries"))
    sentences = [
        f"A curious coordinator recovered a hospital's own update with a score of {score['cohorts']:.2f} (0 is "
        f"nothing, 1 is all); the mean of its cohort, which it is meant to see, gives {allowed['cohorts']:.2f}. "
        f"Without masks it scored {score['no-masks']:.2f}, and with masks but no cohorts "
        f"{score['random-subsets']:.2f}. Solving an honest study's sums rebuilt "
        f"{score['gradient-matching']:.0%} of the subjects.",
        f"A lying coordinator rebuilt {score['rebuild-subjects']:.0%} of the subjects, and exposed a hospital with a "
        f"score of {score['crafted-model']:.2f} by a crafted model and {score['copied-key']:.2f} by a copied key. With "
        f"the defences off, that was {score['rebuild-subjects-undefended']:.0%}, "
        f"{score['crafted-model-undefended']:.2f} and {score['copied-key-undefended']:.2f}.",
        f"With one hospital on its side, it can steer the study. That rebuilt {steered:.0%} of the subjects, against "
        f"{max(score[f'{name}-undefended'] for name in routes):.0%} without stand-ins. It still exposed a hospital's "
        f"own update, and so its typical network, with a score of {score['steering-hospital']:.2f}.",
        f"Only differential privacy (DP) stops the subtraction of two studies. It exposed a subject with a score of "
        f"{score['subtraction']:.2f}, and at epsilon {audit.private.epsilon:g} with {score['subtraction-dp']:.2f}.",
    ]
    if audit.planned.recipe == "paper":
        rebuilt = score["steering-paper-recipe"]
        sentences.insert(3, f"THE PLANNED RECIPE, the paper's, has no stand-ins: steering it rebuilt {rebuilt:.0%}.")
    return sentences


def is_disproved(audit: Audit) -> bool:
    return any(record["empirical_epsilon"] > record["claimed_epsilon"] for record in audit.results.get("epsilon", []))


def flat(records: list[Record]) -> list[Record]:
    return [{key: value for key, value in record.items() if key != "roc"} for record in records]


def save_audit(audit: Audit, out: Path) -> Path:
    results, findings, settings = audit.results, plain_findings(audit), msgspec.structs.asdict(audit.planned)
    for part, records in results.items():
        write_records(out / f"{part}.csv", flat(records))
    write_json(
        out / "audit.json",
        {"format": FORMAT, "findings": findings, "settings": settings, "versions": versions(), **results},
    )
    page = Page(out, f"Privacy audit of {audit.hospitals} hospitals", POOLED)
    page.add("list", findings)
    if records := results.get("leakage", []):
        page.add("heading", "What a coordinator can recover")
        recovered = {record["schedule"]: record["recovered"] for record in records}
        caption = (
            "For updates, the cosine between the attacker's estimate and what is particular to the victim. For "
            "subjects, the share rebuilt; the table gives the best correlation with one, and with a control."
        )
        page.figure("leakage", caption, charts.labelled_bars, recovered, "recovered")
        page.table(records, ("schedule", "recovered", "direct", "least_squares", "closest", "control", "meaning"))
    if records := results.get("membership", []):
        page.add("heading", "Who took part")
        curves = {
            f"{r['target']}, " + (f"epsilon {r['epsilon']:g}" if r["epsilon"] else "no DP"): r["roc"] for r in records
        }
        caption = "Membership inference. With DP, no attack can rise above the dashed line."
        page.figure("membership", caption, charts.roc_curves, curves, audit.private.epsilon, audit.private.delta)
        page.table(flat(records))
    if records := results.get("epsilon", []):
        page.add("heading", "Is epsilon true?")
        page.add("text", "The empirical epsilon is a lower bound. It can disprove the claim, but never confirm it.")
        page.table(records)
    if records := results.get("tradeoff", []):
        page.add("heading", "What each epsilon costs")
        measures = [
            name for name in ("excess_percent", "correlation_with_exact", "group_difference_kept") if name in records[0]
        ]
        caption = "Utility on held-out subjects, with 95% intervals over repeats."
        page.figure("tradeoff", caption, charts.sweep, records, "epsilon", ["method", "hospitals"], measures)
        page.table(with_intervals(records))
    page.add("heading", "To run it again")
    page.add(
        "text",
        assignments(settings | versions()),
    )
    return page.save()
