"""Measure what a coordinator could learn, and what each epsilon costs."""

import argparse
from pathlib import Path

from ..errors import FedCBTError, SettingsError
from . import data_options
from . import options as shared
from .console import say

_PARTS = ("leakage", "membership", "epsilon", "tradeoff")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"fedcbt audit [{'|'.join(_PARTS)}] DATA... --out DIR [options]"
    data_options.add_sites(parser)
    shared.add_output(parser)
    parser.add_argument(
        "--study", type=Path, metavar="FILE", help="take the settings and cohort sizes from a study file"
    )
    shared.add_scheduler(parser)
    shared.add_settings(parser)
    add = parser.add_argument_group("trade-off").add_argument
    add("--epsilons", type=float, nargs="+", metavar="E", help="(0.5 1 2 4 8)")
    add("--methods", choices=("dgn", "direct"), nargs="+", help="(both)")
    add("--hospital-counts", type=int, nargs="+", metavar="N", help="(3, and as many as the data has)")
    add("--repeats", type=shared.count, metavar="N", help="(3)")


def run(options: argparse.Namespace) -> None:
    from ..analyses.study_file import read_study
    from ..lab.audits.suite import audit
    from ..report.audit_report import is_disproved, plain_findings, save_audit
    from .loading import sites_from
    from .progress import Progress

    parts = [str(options.data.pop(0))] if str(options.data[0]) in _PARTS else _PARTS
    if not options.data:
        raise SettingsError("Give the data to audit on.")
    study = read_study(options.study) if options.study else None
    settings, sites, cohorts = (
        shared.settings_from(options, study.settings if study else None),
        sites_from(options, may_differ=True),
        None,
    )
    if study:
        if len(study.names) != len(sites.holdings):
            raise SettingsError(
                f"The study has {len(study.names)} hospitals. Give as many, or add --hospitals {len(study.names)}."
            )
        stand_in = dict(zip(study.names, sites.holdings, strict=True))
        cohorts = [tuple(stand_in[name] for name in cohort) for cohort in study.cohorts]
        members = dict(zip(sites.holdings, study.hospitals, strict=True))
        sites = sites.restricted(
            {name: each.views for name, each in members.items()}, {name: each.groups for name, each in members.items()}
        )
    sweep = {
        name: value
        for name in ("epsilons", "methods", "hospital_counts", "repeats")
        if (value := getattr(options, name))
    }
    with Progress() as progress:
        found = audit(
            sites,
            settings,
            parts=parts,
            cohorts=cohorts,
            out=options.out,
            overwrite=options.overwrite,
            scheduler=options.scheduler,
            observer=progress,
            **sweep,
        )
    for sentence in plain_findings(found):
        say(sentence)
    say(f"Report: {save_audit(found, options.out)}")
    if is_disproved(found):
        raise FedCBTError("The audit disproved the claimed epsilon. Please report this as SECURITY.md describes.")
