"""Cross-validate a configuration, or score a saved template on new subjects."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.settings import HARMONISING, MEANINGS
from ..errors import SettingsError
from . import data_options
from . import options as shared
from .console import say, show_table

if TYPE_CHECKING:
    from ..lab.evaluation import Evaluation


def configure(parser: argparse.ArgumentParser) -> None:
    data_options.add_sites(parser)
    shared.add_output(parser)
    parser.add_argument("--template", type=Path, metavar="DIR", help="score this result instead of cross-validating")
    parser.add_argument("--folds", type=int, metavar="K", help="folds within each hospital (5)")
    parser.add_argument("--seeds", type=int, metavar="N", help="repeats of the whole cross-validation (1)")
    shared.add_scheduler(parser)
    shared.add_absences(parser)
    shared.add_predicting(parser)
    shared.add_harmonising(parser)
    shared.add_settings(parser)


def run(options: argparse.Namespace) -> None:
    import msgspec

    from ..lab.evaluation import evaluate
    from .loading import sites_from, with_target
    from .progress import Progress

    if options.template:
        _score_template(options)
        return
    settings = shared.settings_from(options)
    folds, seeds = 5 if options.folds is None else options.folds, 1 if options.seeds is None else options.seeds
    unsteady = {name: value for name in ("slow", "absent") if (value := getattr(options, name))}
    with Progress() as progress:
        evaluation = evaluate(
            sites_from(with_target(options)),
            settings,
            folds=folds,
            seeds=seeds,
            out=options.out,
            overwrite=options.overwrite,
            scheduler=options.scheduler,
            observer=progress,
            slow=dict(options.slow),
            absent=options.absent,
        )
    used = msgspec.structs.asdict(settings) | {"folds": folds, "seeds": seeds} | unsteady
    finish(evaluation, options.out, "Cross-validation", used)


def finish(evaluation: "Evaluation", out: Path, title: str, settings: Mapping[str, object]) -> None:
    from ..lab.intervals import with_intervals
    from ..report.evaluation_report import provenance, save_evaluation

    report = save_evaluation(evaluation, out, title, settings)
    summary = with_intervals(evaluation.summary)
    show_table(summary, [column for column in summary[0] if not column.startswith("kl_")])
    for sentence in provenance(evaluation):
        say(sentence)
    say(f"Report: {report}")


def _score_template(options: argparse.Namespace) -> None:
    from ..files import refuse_overwrite
    from ..lab.evaluation import score_saved
    from ..lab.identity import identity
    from ..lab.saved_templates import require_hemisphere
    from ..results.folder import read_result
    from ..workspace import held_folder
    from .loading import reading_like, sites_from

    # The seed still deals subjects to hospitals.
    for name in (*MEANINGS, *HARMONISING, "folds", "seeds", "scheduler", "predict", "predict_on", "model"):
        if name != "seed" and getattr(options, name, None) is not None:
            flag = "--" + name.replace("_", "-")
            raise SettingsError(f"{flag} has no effect with --template, which learns nothing. Leave one of them out.")
    summary = read_result(options.template).summary
    require_hemisphere(options.hemisphere or "", summary)
    refuse_overwrite(options.out, options.overwrite)
    sites = sites_from(options, **reading_like(summary.atlas, summary.views, {summary.hemisphere}))
    evaluation = score_saved(options.template, sites)
    with held_folder(options.out, identity(summary.fingerprint, sites), overwrite=options.overwrite):
        settings = {"template": summary.population, "study": summary.fingerprint}
        finish(evaluation, options.out, "A saved template on new subjects", settings)
