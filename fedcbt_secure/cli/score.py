"""Hold people against a finished study's norms and templates, and apply its predictor. Nothing is sent."""

import argparse
from pathlib import Path

from . import data_options
from . import options as shared
from .console import say, show_table, warn_about

_MOST_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="RESULT", help="a study's output folder")
    data_options.add_data(parser)
    data_options.add_variables(parser.add_argument_group("columns whose names differ from the study's"))
    add = parser.add_argument_group("scanners").add_argument
    add("--reference", type=Path, nargs="+", metavar="DATA", help="controls from the same scanner, read as DATA is")
    add("--reference-select", action="append", default=[], metavar="RULE", help="--select, for the reference")
    add("--site-column", metavar="COLUMN", help="each site's offsets come from its own reference subjects")
    parser.add_argument("--page", action="append", metavar="SUBJECT", help="a printable page (for all, up to five)")
    shared.add_model(parser)
    shared.add_device(parser)
    shared.add_output(parser)


def run(options: argparse.Namespace) -> None:
    from ..errors import SettingsError
    from ..files import refuse_overwrite
    from ..report.contents import Contents
    from ..report.scoring import NOT_FOR_SENDING, PREDICTIONS, score
    from .loading import dataset_from, reading_like

    if options.reference_select and not options.reference:
        raise SettingsError("--reference-select has no effect without --reference. Add it.")
    refuse_overwrite(options.out, options.overwrite)
    contents = Contents.read(options.result)
    options = shared.changed(options, **{name: contents.summary.settings.get(name) for name in ("levels", "ranges")})
    like = reading_like(contents.summary.atlas, contents.summary.views, {side for side, _ in contents.regions})
    datasets = [dataset_from(options, **like)]
    if options.reference:
        datasets.append(
            dataset_from(shared.changed(options, select=options.reference_select), options.reference, **like)
        )
    scores = score(
        options.result,
        datasets[0],
        reference=datasets[1] if options.reference else None,
        site_column=options.site_column,
        covariates=dict(options.covariate),
        outcomes=dict(options.outcome),
        out=options.out,
        overwrite=options.overwrite,
        pages=options.page,
        model=options.model,
        device=options.device,
    )
    for dataset in datasets:
        warn_about(dataset.findings)
    if len(scores.summary) <= _MOST_SHOWN:
        show_table(scores.summary.drop(columns="outside_study_range", errors="ignore").to_dict("records"))
    if scores.predictions is not None:
        say(f"Predictions: {options.out / PREDICTIONS}")
    for sentence in (*scores.notes, *(f"Page: {path}" for path in scores.pages)):
        say(sentence)
    say(f"Scored {len(scores.summary):,} subjects, in {options.out}. {NOT_FOR_SENDING}")
