"""`fedcbt study new`."""

import argparse
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..core.settings import QUESTIONS
from ..data.atlases import SUBCORTICAL
from ..data.names import PopulationKey
from ..errors import SettingsError, StorageError
from . import data_options
from . import options as shared
from .console import say
from .study_from import add_earlier_study, hospitals_after, layout_after, settings_after
from .study_holdings import add_holdings, with_holdings
from .study_layout import layout_from

if TYPE_CHECKING:
    from ..core.parts import Population
    from ..core.study import Study

_TERMS = {
    "purpose": "what the study is for",
    "responsible": "the party that answers for it",
    "ethics": "the reference of its ethics approval",
    "retention": "how long results and sums are kept, and by whom",
    "withdrawal": "how a hospital or a subject can withdraw",
}
_CHOOSE = (
    "Choose how subjects are protected.",
    "--epsilon 8 bounds what anyone can learn of a subject, and adds a little noise. Start there.",
    "--epsilon 50 is nearly exact. It still keeps subjects from being rebuilt, but may show who took part.",
    "--no-dp is exact. Its sums are personal data, and every hospital must pass its own --no-dp.",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cards", type=Path, nargs="*", metavar="CARD", help="each hospital's card; with --from, new ones"
    )
    parser.add_argument("--coordinator", type=Path, metavar="CARD", help="the coordinator's card")
    parser.add_argument("--address", metavar="HOST:PORT", help="where hospitals reach the coordinator")
    parser.add_argument("--name", help="what the study is called (study)")
    parser.add_argument("--groups", type=shared.names, metavar="A,B", help="learn a template for each group")
    shared.add_output(parser, what="FILE.toml")
    shared.add_cohorts(parser)
    add_holdings(parser)
    add_earlier_study(parser)
    data_options.add_data(parser, "--like")
    ask = shared.add_questions(parser).add_argument
    ask("--covariates", type=shared.names, action="extend", metavar="A,B", help="their order (all that are declared)")
    ask("--outcome", dest="outcomes", type=shared.names, action="extend", metavar="NAME", help=QUESTIONS["outcomes"])
    shared.add_harmonising(parser)
    shared.add_settings(parser)
    parser.epilog = "Give --atlas and --views, or --like DATA to take the names of regions and views from an example."
    parser.add_argument("--no-dp", action="store_true", help="release exact sums; either this or --epsilon is required")
    terms = parser.add_argument_group("for the consent sheet")
    for name, meaning in _TERMS.items():
        terms.add_argument(f"--{name}", metavar="TEXT", help=meaning)


def run(options: argparse.Namespace) -> None:
    from ..analyses.plan import planned
    from ..analyses.study_file import is_study_file, read_study, write_study
    from ..earlier.studies import predecessor_in, read_earlier_study
    from ..files import refuse_overwrite
    from .succession import differences, what_hospitals_are_asked

    earlier, predecessor = None, None
    if options.earlier:
        old, predecessor = read_earlier_study(options.earlier), predecessor_in(options.earlier)
        earlier = old.in_todays_terms() if old else read_study(options.earlier, is_run=False)
    _check_choices(options)
    if options.outcomes:
        named = (SUBCORTICAL if name == "subcortical" else [name] for name in options.outcomes)
        options = shared.changed(options, outcomes=list(dict.fromkeys(chain(*named))))
    refuse_overwrite(options.out, options.overwrite)
    if options.out.exists() and not is_study_file(options.out):
        raise StorageError(f"{options.out} is not a study file, so --overwrite leaves it alone. Choose another --out.")
    study = _study(options, earlier)
    study.require_protection()
    study = planned(study)
    write_study(options.out, study, predecessor)
    for sentence in (*study.coverage.sentences(), *(differences(study, earlier) if earlier else ())):
        say(sentence)
    if earlier or not study.coverage.is_complete:
        say(f"Cohorts: {'; '.join(', '.join(cohort) for cohort in study.cohorts)}.")
    for sentence in what_hospitals_are_asked(study, earlier) if earlier else ():
        say(sentence)
    say(f"Wrote {options.out}. Send it to every hospital.")
    say(f"Fingerprint: {read_study(options.out).fingerprint}")


def _check_choices(options: argparse.Namespace) -> None:
    """An earlier study has made them all."""
    if options.epsilon is not None and options.no_dp:
        raise SettingsError("Give --epsilon or --no-dp, not both.")
    if options.earlier:
        return
    if options.without or options.reset:
        raise SettingsError("--without and --reset change an earlier study. Name it with --from OLD.toml.")
    if not (options.cards and options.coordinator):
        raise SettingsError("Give each hospital's card and --coordinator CARD, or an earlier study with --from.")
    if options.epsilon is None and not options.no_dp:
        raise SettingsError(*_CHOOSE)


def _study(options: argparse.Namespace, earlier: "Study | None") -> "Study":
    from ..core.keys import read_card
    from ..core.parts import Terms
    from ..core.study import Study
    from ..transport.sockets import Address
    from .succession import with_kept_cohorts

    coordinator = earlier.coordinator if earlier and not options.coordinator else read_card(options.coordinator)
    hospitals = [card for card in map(read_card, options.cards) if not card.has_keys_of(coordinator)]
    if earlier:
        name, terms, groups = earlier.name, earlier.terms, [each.group for each in earlier.populations]
        hospitals, settings = hospitals_after(earlier, hospitals, options.without), settings_after(earlier, options)
        regions, views, atlas, are_measures = layout_after(earlier, options)
    else:
        name, terms, groups, settings = "study", Terms(), [""], shared.settings_from(options)
        regions, views, atlas, are_measures = layout_from(options)
    groups = list(dict.fromkeys(groups)) if options.groups is None else options.groups or [""]
    if options.covariates is None:
        settings = settings.changed(covariates=list(dict.fromkeys([*settings.covariates, *settings.variables])))
    keeps_cohorts = earlier and not options.cohort
    study = Study.new(
        name if options.name is None else options.name,
        coordinator,
        with_holdings(hospitals, options, views, groups),
        _populations(groups, regions, earlier.populations if earlier else ()),
        views,
        atlas,
        settings.for_data(are_measures=are_measures),
        [[each.name for each in hospitals]] if keeps_cohorts else options.cohort,
        replace(terms, **{key: text for key in _TERMS if (text := getattr(options, key)) is not None}),
    )
    address = str(Address.parse(options.address)) if options.address else earlier.address if earlier else ""
    study = replace(study, address=address)
    return with_kept_cohorts(study, earlier) if earlier and keeps_cohorts else study


def _populations(
    groups: Sequence[str], regions: Mapping[str, Sequence[str]], earlier: Sequence["Population"]
) -> Sequence["Population"]:
    """Those of an earlier study may have been named by hand."""
    from ..core.parts import Population

    has_same_groups = list(groups) == list(dict.fromkeys(each.group for each in earlier))
    if has_same_groups and {each.hemisphere: list(each.regions) for each in earlier} == {
        side: list(names) for side, names in regions.items()
    }:
        return earlier
    return [
        Population(name=PopulationKey(group, side).name, group=group, hemisphere=side, regions=tuple(names))
        for group in groups
        for side, names in regions.items()
    ]
