"""Attack a planned study, or audit a finished one against this hospital's subjects."""

import argparse
from pathlib import Path

from ..errors import FedCBTError, SettingsError
from . import data_options
from . import options as shared
from .console import say
from .simulate import planned_from, sites_for

_PARTS = ("leakage", "membership", "epsilon", "tradeoff")
_SWEEP = ("epsilons", "methods", "hospital_counts", "repeats")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        f"fedcbt audit [{'|'.join(_PARTS)}] DATA... --out DIR [options]\n"
        "       fedcbt audit own RESULT DATA... [--non-members DATA...] --out DIR [options]"
    )
    data_options.add_sites(parser)
    shared.add_output(parser)
    add = parser.add_argument
    add("--study", type=Path, metavar="FILE", help="audit this study file; options change it")
    add("--attack", action="append", default=[], metavar="NAME", help="only this attack, or your own as module:Class")
    add("--non-members", type=Path, nargs="+", metavar="DATA", help="for own: people who were not in the study")
    shared.add_cohorts(parser)
    shared.add_scheduler(parser)
    shared.add_questions(parser)
    shared.add_harmonising(parser)
    shared.add_settings(parser)
    add = parser.add_argument_group("trade-off").add_argument
    add("--epsilons", type=float, nargs="+", metavar="E", help="(0.5 1 2 4 8, and the study's)")
    add("--methods", choices=("dgn", "direct"), nargs="+", help="(the study's)")
    add("--hospital-counts", type=int, nargs="+", metavar="N", help="(3, and as many as the data has)")
    add("--repeats", type=shared.count, metavar="N", help="(3)")


def run(options: argparse.Namespace) -> None:
    part = str(options.data.pop(0)) if str(options.data[0]) in (*_PARTS, "own") else None
    if len(options.data) < 1 + (part == "own"):
        raise SettingsError(f"Give {'the folder of the result, and ' * (part == 'own')}the data to audit on.")
    if part == "own":
        _audit_own(options)
    elif options.non_members:
        raise SettingsError("--non-members is for a finished study. Write: fedcbt audit own RESULT DATA")
    else:
        _audit_plan(options, [part] if part else list(_PARTS))


def _audit_plan(options: argparse.Namespace, parts: list[str]) -> None:
    from ..lab.audits.suite import audit
    from ..lab.rehearsal import standing_in
    from ..report.audit_report import save_audit
    from ..report.audit_verdict import is_disproved, plain_findings
    from .progress import Progress

    study, settings = planned_from(options)
    sites = sites_for(study, options)
    with Progress() as progress:
        found = audit(
            standing_in(sites, study) if study else sites,
            settings,
            parts=parts,
            attacks=options.attack,
            cohorts=options.cohort or (study.cohorts if study else None),
            out=options.out,
            overwrite=options.overwrite,
            scheduler=options.scheduler,
            observer=progress,
            **{name: value for name in _SWEEP if (value := getattr(options, name))},
        )
    for sentence in plain_findings(found):
        say(sentence)
    say(f"Report: {save_audit(found, options.out)}")
    if is_disproved(found):
        raise FedCBTError("The audit disproved the claimed epsilon. Please report this as SECURITY.md describes.")


def _audit_own(options: argparse.Namespace) -> None:
    from ..core.settings import ALL_MEANINGS
    from ..files import claim_folder, refuse_overwrite
    from ..lab.audits.own import audit_own, saved_results
    from ..report.audit_report import own_findings, save_own_audit
    from .loading import dataset_from, populations_from, reading_like, with_groups_in

    for name in (*ALL_MEANINGS, *_SWEEP, "study", "attack", "cohort", "hospitals", "site_column"):
        if getattr(options, name, None) not in (None, []):
            raise SettingsError(f"The option for {name} has no effect on `audit own`, which reads the result. Drop it.")
    folder = options.data.pop(0)
    if options.out.resolve().is_relative_to(folder.resolve()):
        raise SettingsError("This audit names subjects, and a result is sent on. Choose an --out outside its folder.")
    refuse_overwrite(options.out, options.overwrite)
    summaries = [each.summary for each in saved_results(folder).values()]
    like = reading_like(summaries[0].atlas, (), {each.hemisphere for each in summaries})
    datasets = [dataset_from(options, paths, **like) for paths in (options.data, options.non_members) if paths]
    found = audit_own(folder, *(populations_from(with_groups_in(options, each), each) for each in datasets))
    claim_folder(options.out, options.overwrite)
    for sentence in own_findings(found):
        say(sentence)
    say(f"Report: {save_own_audit(found, options.out)}. It names subjects: do not send it on.")
