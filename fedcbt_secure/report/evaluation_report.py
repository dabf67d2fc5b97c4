"""The files and the report of an evaluation."""

from collections.abc import Mapping
from pathlib import Path

from ..files import write_json, write_records
from ..lab.evaluation import Evaluation
from ..lab.intervals import summarised, with_intervals
from ..results.publishing import POOLED
from ..results.records import versions
from ..text import assignments
from . import charts
from .page import Page

FORMAT = 1
_INTERVALS = "Intervals are 95% t-intervals over folds and seeds. Folds share training subjects, so they run narrow."


def provenance(evaluation: Evaluation) -> list[str]:
    return [
        f"Learning runs kept from release {release}: {count}. To learn them again with this one, pass --overwrite."
        for release, count in evaluation.inherited.items()
    ]


def save_evaluation(evaluation: Evaluation, out: Path, title: str, settings: Mapping[str, object]) -> Path:
    write_records(out / "results.csv", evaluation.results)
    write_records(out / "summary.csv", evaluation.summary)
    made_by = {"settings": settings, "versions": versions(), "inherited": evaluation.inherited}
    write_json(out / "evaluation.json", {"format": FORMAT, **made_by, "summary": evaluation.summary})
    page = Page(out, title, POOLED, cautions=provenance(evaluation))
    if "target" in evaluation.summary[0]:
        page.add(
            "text", f"Each fold's predictor is scored on the test subjects of all hospitals together. {_INTERVALS}"
        )
        page.table(with_intervals(evaluation.summary))
    else:
        _add_templates(page, evaluation)
    page.add("heading", "To run it again")
    page.add("text", assignments({**settings, **versions()}))
    return page.save()


def _add_templates(page: Page, evaluation: Evaluation) -> None:
    page.add(
        "list",
        [
            "FD is the mean Frobenius distance from a template to every view of every test subject. Lower is better.",
            "Excess is FD over that of the floor, the geometric median of the pooled views. Correlation is with the "
            "floor.",
            "KL is the divergence of the template's centralities from the test subjects' mean ones. Lower is better.",
            _INTERVALS,
        ],
    )
    page.table(with_intervals(evaluation.summary))
    caption = "Mean FD at each hospital. The axis does not start at zero."
    page.figure("hospitals", caption, charts.hospital_bars, evaluation.results)
    page.add("heading", "FD by view")
    views = [column for column in evaluation.results[0] if column.startswith("fd_")]
    page.table(summarised(evaluation.results, ("population", "strategy"), views), ("population", "strategy", *views))
