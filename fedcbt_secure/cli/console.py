"""What commands print. Results go to standard output, and progress and notes to standard error."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..data.options import Findings
from ..text import cell_text, listing, printable

if TYPE_CHECKING:
    from ..results.records import StudyResult


def say(text: str) -> None:
    print(printable(text), flush=True)


def show_table(records: Sequence[Mapping[str, object]], columns: Sequence[str] | None = None) -> None:
    names = columns or list(dict.fromkeys(name for record in records for name in record))
    rows = [
        list(map(printable, names)),
        *([printable(cell_text(record.get(name))) for name in names] for record in records),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def describe(findings: Findings, most: int = 6) -> list[str]:
    lines = list(findings.notes)
    lines += [
        f"Left out {len(subjects):,} ({reason}): {listing(subjects, most)}"
        for reason, subjects in findings.left_out.items()
    ]
    if cells := findings.missing_cells:
        lines.append(f"Kept {len(cells):,} with {sum(cells.values()):,} missing cells in all: {listing(cells, most)}")
    if findings.outliers:
        lines.append(f"Kept, but check these gross outliers: {listing(findings.outliers, most)}")
    return lines


def warn_about(findings: Findings) -> None:
    for line in describe(findings):
        print(printable(line), file=sys.stderr)


def show_result(result: "StudyResult") -> None:
    from ..report.contents import Contents
    from ..report.prose import shares_of_views, what_was_found
    from ..results.stored_cautions import study_cautions

    for caution in study_cautions([each.record for each in result.populations.values()]):
        say(caution)
    for name, population in result.populations.items():
        summary = population.record
        distances = ", ".join(f"{fd:.4g} ({method})" for method, fd in summary.training_fd.items())
        how = f"{summary.rounds_run} rounds of DGN" if summary.method == "dgn" else "the direct method"
        source = f"{len(summary.template_from)} hospitals"
        say(
            f"Template of {name}: {len(population.regions)} regions, by {how}, from {source}."
            + (distances and f" FD {distances}.")
        )
        if held_out := summary.holdout_fd:
            beside = f" ({held_out['direct']:.4g} for the direct template)" if summary.method == "dgn" else ""
            say(f"FD of {name} on the test subjects: {held_out['template']:.4g}{beside}.")
    if summary.participants:
        about = "about " if summary.privacy else ""
        counts = {
            each.group: f"{about}{each.subjects:,}" for each in summary.participants if each.subjects or not about
        }
        totals = (f"{counts.get(each.group, 'too few to count')} in {each.group}" for each in summary.participants)
        say(f"Subjects: {listing(totals, len(summary.participants))}.")
    contents = Contents.of(result)
    for sentence in filter(None, [shares_of_views(contents), *(what_was_found(contents) if summary.contrasts else ())]):
        say(sentence)
    for contrast in summary.contrasts:
        say(contrast.sentence)
    if summary.predictor:
        from ..results.predictor import predictor_sentence

        say(predictor_sentence(summary.predictor))
    if privacy := summary.privacy:
        say(
            f"Epsilon {privacy.epsilon:.3g} at delta {privacy.delta:g}; "
            f"{privacy.epsilon_if_all_peers_collude:.3g} if all peers collude."
        )
    if summary.verified:
        say(f"Every sum was checked by the hospitals. Transcript: {summary.transcript[:32]}")
