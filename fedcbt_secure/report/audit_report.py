"""The files and the reports of audits: of a planned study, and of a finished one by a hospital."""

from datetime import date
from pathlib import Path

import msgspec

from ..files import write_atomically, write_json, write_records
from ..lab.audits.membership import most_found
from ..lab.audits.own import FALSE_POSITIVES, OwnAudit
from ..lab.audits.suite import Audit
from ..lab.intervals import Record, with_intervals
from ..results.publishing import POOLED, Publishing
from ..results.records import versions
from ..results.tables import table_bytes
from ..text import assignments, listing
from . import charts
from .audit_verdict import CAVEAT, SOURCES, changes_to, cost_of, findings_of, plain_findings, verdict_on
from .page import Page

FORMAT = 2
OWN_TABLE, OWN_REPORT = "exposed-DO-NOT-SEND.csv", "report-DO-NOT-SEND.html"
_NAMES_SUBJECTS = Publishing(
    False, "Not for sending on.", "This page names this hospital's subjects. Keep it with their data. Nothing was sent."
)
_RESULTS = {
    "describe": "a table of participants",
    "combat": "harmonising",
    "template": "templates",
    "training": "a graph network",
    "view-means": "each view's mean network",
    "linear": "contrasts",
    "norms": "norms",
    "predict": "a predictor",
}
_MEASURES = ("excess_percent", "correlation_with_exact", "group_difference_kept", "r_squared", "auc")


def save_audit(audit: Audit, out: Path) -> Path:
    results, settings = audit.results, msgspec.structs.asdict(audit.planned)
    for part, records in results.items():
        write_records(out / f"{part}.csv", _flat(records))
    about = {"date": str(date.today()), "verdict": verdict_on(audit), "findings": plain_findings(audit)}
    made_by = {"subjects": audit.subjects, "settings": settings, "versions": versions()}
    write_json(out / "audit.json", {"format": FORMAT, **about, **made_by, **results})
    subtitle = f"{date.today()}, on {sum(audit.subjects.values()):,} subjects at {audit.hospitals} hospitals"
    findings = findings_of(audit)
    is_safe = audit.planned.is_private and all(each.on == "hospital" or not each.is_harm for each in findings)
    worst = f"The worst finding: {findings[0].sentence}" if findings and findings[0].is_harm else ""
    # The verdict takes the place in which other pages say whether they may be published.
    verdict = Publishing(is_safe, verdict_on(audit), worst)
    page = Page(out, "Privacy audit of a planned study", verdict, subtitle=subtitle)
    _add_summary(page, audit)
    page.add("new page", "Details")
    _add_details(page, audit)
    page.add("subheading", "To run it again")
    given = {name: value for name, value in settings.items() if value not in (None, (), "")}
    page.add("text", assignments(given | versions()))
    return page.save()


def _add_summary(page: Page, audit: Audit) -> None:
    findings, study = findings_of(audit), audit.study
    page.add("heading", "What to change")
    page.add("list", changes_to(audit) or [f"Nothing that this audit found.{cost_of(audit)}"])
    columns = ["attack", "as planned", *[f"epsilon {audit.private.epsilon:g}"] * (not audit.planned.is_private)]
    for is_harm, title in ((True, "What was exposed, the worst first"), (False, "What held")):
        if rows := [(each.attack, each.result, each.with_dp) for each in findings if each.is_harm == is_harm]:
            page.add("heading", title)
            page.table([dict(zip(columns, row, strict=False)) for row in rows])
    page.add("text", CAVEAT)
    page.add("heading", "What was audited")
    facts = {
        "Hospitals": listing((f"{name} ({count})" for name, count in audit.subjects.items()), 30),
        "Populations": listing((f"{each.name} ({len(each.regions)} regions)" for each in study.populations), 8),
        "Views": listing(study.views, 8),
        "Results": listing((_RESULTS[each.name] for each in study.plan if each.name in _RESULTS), 16),
        "Parts run": listing(audit.results),
        "Method": "Membership is tried on the planned study with half of the subjects. The other attacks take the "
        "worst case that hospitals allow: three small hospitals, and one view. A likeness runs from 0, nothing, to 1.",
        "This report": str(POOLED),
    }
    page.add("facts", list(facts.items()))


def _add_details(page: Page, audit: Audit) -> None:
    if records := audit.results.get("leakage", []):
        page.add("subheading", "What can be recovered")
        page.add(
            "text",
            "For subjects, the share rebuilt, and the best likeness of a guess to a subject and to someone outside the "
            "study. For a hospital, the likeness to its own values. Rows that end in -dp have DP. Those that end in "
            "-undefended lack a defence, which shows their strength.",
        )
        rounded = [
            {name: round(value, 2) + 0 if isinstance(value, float) else value for name, value in each.items()}
            for each in records
        ]
        page.table(rounded, ("schedule", "recovered", "closest", "control", "meaning"))
    if records := audit.results.get("membership", []):
        page.add("subheading", "Who took part")
        curves = {
            f"{r['target']}, " + (f"epsilon {r['epsilon']:g}" if r["epsilon"] else "no DP"): r["roc"] for r in records
        }
        caption = "Membership inference. With DP, no attack can rise above the dashed line."
        page.figure("membership", caption, charts.roc_curves, curves, audit.private.epsilon, audit.private.delta)
        page.table(_flat(records))
    if records := audit.results.get("epsilon", []):
        page.add(
            "subheading", "Is epsilon true?" if audit.planned.is_private else "If DP were added, would epsilon be true?"
        )
        page.add("text", "The empirical epsilon is a lower bound. It can disprove a claim, but never confirm it.")
        page.table(records)
    if records := audit.results.get("tradeoff", []):
        page.add("subheading", "What each epsilon costs")
        measures = [name for name in _MEASURES if name in records[0]]
        caption = "Utility on held-out subjects, with 95% intervals over repeats."
        page.figure("tradeoff", caption, charts.sweep, records, "epsilon", ["method", "hospitals"], measures)
        page.table(with_intervals(records))


def own_findings(audit: OwnAudit) -> list[str]:
    """They name nobody."""
    row, privacy = audit.results[-1], audit.summary.privacy
    told = "can" if row["auc_low"] > 0.5 else "could not"
    limit = "The study has no DP, so nothing bounds a better attack."
    if privacy:
        most = most_found(privacy.epsilon, privacy.delta, FALSE_POSITIVES)
        limit = f"With its epsilon of {privacy.epsilon:.3g}, the best possible attack picks out about {most:.0%}."
    untried = f"This audit did not try {listing(audit.untried)}. What it did not try may still give members away."
    return [
        f"With this hospital's scans alone, its {len(audit.exposed)} members {told} be told from {audit.non_members} "
        f"non-members better than by chance: the AUC is {row['auc']:.2f} (95% interval {row['auc_low']:.2f} to "
        f"{row['auc_high']:.2f}; chance is 0.5).",
        *[untried] * bool(audit.untried),
        f"The attack picked out {row['tpr_at_10_percent_fpr']:.0%} of the members, and {FALSE_POSITIVES:.0%} of the "
        f"others. Someone who also holds the other hospitals' scans does far better. {limit}",
    ]


def save_own_audit(audit: OwnAudit, out: Path) -> Path:
    (*verdict, more), summary = own_findings(audit), audit.summary
    write_atomically(out / OWN_TABLE, table_bytes(audit.exposed), private=True)
    write_records(out / "membership.csv", audit.results)
    subtitle = f"{date.today()}, of the study {summary.study} ({summary.fingerprint})"
    page = Page(out, "Privacy audit of this hospital's subjects", _NAMES_SUBJECTS, subtitle=subtitle)
    page.add("lead", " ".join(verdict))
    page.add("text", more)
    page.add("heading", "What gives them away")
    page.table([row | {"target": SOURCES[row["target"]]} for row in audit.results])
    page.add("heading", "Who is most exposed")
    page.add("text", f"The highest scores, and the share of non-members who score lower. {OWN_TABLE} has everyone.")
    page.table(audit.exposed.head(10).to_dict("records"))
    page.add("text", CAVEAT)
    (path := page.save(OWN_REPORT)).chmod(0o600)
    return path


def _flat(records: list[Record]) -> list[Record]:
    return [{key: value for key, value in record.items() if key != "roc"} for record in records]
