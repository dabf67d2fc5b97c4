"""Show how two templates differ, and what of that is more than chance."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DataError, SettingsError
from . import data_options
from . import options as shared
from .console import say, show_table, warn_about

if TYPE_CHECKING:
    from ..data.subjects import Subjects
    from ..lab.comparison import PermutationTest, Template
    from ..results.folder import Saved


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="A", help="a result folder, or a file with one matrix")
    parser.add_argument("second", type=Path, metavar="B", help="another")
    shared.add_output(parser, required=False)
    data_options.add_data(parser, "--data")
    data_options.add_groups(parser)
    sites = parser.add_mutually_exclusive_group()
    sites.add_argument("--site-column", metavar="COLUMN", help="labels are shuffled within these sites")
    sites.add_argument("--one-site", action="store_true", help="all subjects come from one site")
    parser.add_argument("--permutations", type=int, default=2000, metavar="N", help="shuffles of the labels (2000)")
    shared.add_settings(parser, ("seed",))


def run(options: argparse.Namespace) -> None:
    from ..files import claim_folder
    from ..lab.comparison import compare, read_template
    from ..report.comparison_report import save_comparison

    first, second = read_template(options.first), read_template(options.second)
    if options.out:
        claim_folder(options.out, options.overwrite)
    comparison = compare(first, second, _test(options, first, second) if options.data else None)
    for sentence in comparison.findings:
        say(sentence)
    for heading, records in comparison.beyond_chance.items():
        say(f"{heading}, the strongest first:")
        show_table(records[:5])
    say(
        f"Report: {save_comparison(comparison, options.out)}"
        if options.out
        else "For figures and full tables, add --out DIR."
    )


def _test(options: argparse.Namespace, one: "Template", other: "Template") -> "PermutationTest":
    from ..data.subjects import only
    from ..lab.comparison import permutation_test
    from ..lab.provenance import is_made_from
    from .loading import dataset_from, populations_from, reading_like

    if not (options.site_column or options.one_site):
        raise SettingsError(
            "Sites differ more than groups do, so the test must know them. Give --site-column, or --one-site."
        )
    if options.covariate:
        raise SettingsError("The permutation test cannot adjust for covariates. Run the study with --contrast.")
    saved = [each.saved for each in (one, other) if each.saved and not each.saved.summary.privacy]
    if len(saved) < 2:
        raise SettingsError(
            "Only the result folder of a study without DP can show that --data holds its own subjects. "
            "Leave --data out, and run the study with --contrast."
        )
    views, sides = saved[0].summary.views, {each.summary.hemisphere for each in saved}
    dataset = dataset_from(options, **reading_like(one.atlas, views, sides))
    groups = list(populations_from(options, dataset).values())
    if len(groups) != 2 or len(sides) > 1 or views != saved[1].summary.views:
        raise SettingsError(
            "The test compares two groups in one hemisphere and the same views. "
            "Give --group-column, and two --group NAME=CODE."
        )
    site_of = dataset.column(options.site_column) if options.site_column else dict.fromkeys(dataset.ids, "")
    for subject in set(dataset.ids) - site_of.keys():
        dataset.findings.leave_out(subject, "no site")
    hospitals = {name for each in saved for name in each.summary.template_from}
    if hospitals < set(site_of.values()):  # the study left some sites out
        site_of = {subject: site for subject, site in site_of.items() if site in hospitals}
    warn_about(dataset.findings)
    first, second = (
        only(group, set(site_of)).aligned(one.regions, views, one.atlas, "the template") for group in groups
    )

    def fits(result: "Saved", group: "Subjects") -> bool:
        aligned = group.aligned(result.summary.regions, views, one.atlas, "the template")
        return is_made_from(result, aligned, [site_of[subject] for subject in group.ids])

    if not any(all(map(fits, saved, order)) for order in ((first, second), (second, first))):
        raise DataError(
            "These are not the subjects that the templates were learnt from, so their p-values would say nothing "
            "about this difference. Give exactly the study's subjects, groups and sites, or run it with --contrast."
        )
    sites = [site_of[subject] for subject in (*first.ids, *second.ids)]
    return permutation_test(
        first, second, sites, permutations=options.permutations, seed=shared.settings_from(options).seed
    )
