"""Take part in a real study. The same command resumes it."""

import argparse
import math
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DataError, FedCBTError, SettingsError
from ..text import listing, printable
from . import data_options
from . import options as shared
from .console import say, warn_about
from .coordinator import DEFAULT_ADDRESS, FINISHED, draw_report, owner_of, store_files
from .keygen import ask_passphrase
from .ledger import say_closed
from .logs import is_unattended, without_ids
from .outputs import refuse_output_over_input

if TYPE_CHECKING:
    from ..core.course import Outcome
    from ..core.keys import PrivateKey
    from ..core.ledger import Ledger
    from ..core.policy import Policy
    from ..core.study import Study
    from ..data.dataset import Dataset
    from ..data.subjects import Subjects
    from ..nodes.hospital import Hospital
    from ..nodes.hospital_process import Route

_CHECK_SECONDS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", type=Path)
    _add_remembered(parser)
    add("--key", type=Path, required=True, help="this hospital's private key")
    add("--check", action="store_true", help="test the data and the connection, and send nothing derived from data")
    add("--approve", metavar="FINGERPRINT", help="consent to the study with this fingerprint; needed once")
    add("--no-dp", action="store_true", help="consent to a study without differential privacy")
    add("--allow-change", action="store_true", help="consent to another cohort or subjects than an earlier study's")
    add("--ledger", type=Path, help="this hospital's ledger (NAME.ledger beside the key)")
    add("--wait", type=shared.seconds, metavar="S", help="give up dialling after (never; 10 with --check)")
    add("--show-ids", action="store_true", help="name subjects in a log, as on a terminal and with --check")
    shared.add_output(parser, required=False)
    parser.epilog = "Without DATA, the data, its options and the route are those that last fitted this study here."


def _add_remembered(parser: argparse.ArgumentParser) -> None:
    """What is typed once for a study. Consent is not among it."""
    data = data_options.add_data(parser)
    data.required = False  # with nargs="*", DATA could not follow an option
    data.help = f"{data.help}; may be left out after a --check"
    data_options.add_groups(parser)
    shared.add_own_scanners(parser)
    shared.add_device(parser)
    shared.add_model(parser)
    add = parser.add_argument
    add("--policy", type=Path, help="this hospital's rules (NAME.policy.toml beside the key, if it exists)")
    add("--connect", metavar="HOST:PORT", help="the coordinator's address (the study file's)")
    add(
        "--proxy",
        metavar="URL",
        help="dial out through http://[USER@]HOST:PORT or socks5://[USER@]HOST:PORT; the password is read from "
        "FEDCBT_PROXY_PASSWORD (default: HTTPS_PROXY, unless NO_PROXY has the coordinator)",
    )


def run(options: argparse.Namespace) -> None:
    from ..analyses.study_file import read_study
    from ..core.keys import read_key
    from ..core.ledger import Ledger
    from ..earlier.ledgers import close_earlier
    from ..earlier.studies import predecessor_in
    from ..nodes.hospital_process import check_connection, decline
    from ..results.harmonised import require_harmonising
    from ..workspace import sole_use
    from .remembered import recalled, remember

    if not (options.out or options.check):
        raise SettingsError("Say where the result should go with --out DIR, or only test with --check.")
    study, key = read_study(options.study), read_key(options.key, ask_passphrase)
    ledger_path = options.ledger or options.key.resolve().with_suffix(".ledger")
    memory, lock = (
        ledger_path.with_name(f".{ledger_path.name}.{study.digest.hex()[:16]}.{kind}") for kind in ("json", "running")
    )
    _add_remembered(blank := argparse.ArgumentParser())
    defaults = vars(blank.parse_args([]))
    if not options.data:
        options = recalled(memory, options, defaults)
        refuse_output_over_input(options)
        say(f"Reading {listing(map(str, options.data))}, with the options that fitted this study before.")
    require_harmonising(study.settings, options.save_harmonised, options.scanner_column)
    route, ledger = _route(options, study), Ledger(ledger_path)
    _require_approval(options, study, ledger)
    study.member(key.card)
    # A check tries the closing of an earlier release's study on a copy, so that nothing changes before approval.
    tried = Ledger(ledger_path, is_scratch=True) if options.check else ledger
    if (earlier := predecessor_in(options.study)) and (closed := close_earlier(tried, earlier)):
        say_closed(closed, "Joining will close" if options.check else "Closed")
    if options.check:
        _admitted(options, study, key, _policy(options), tried)
        remember(memory, options, defaults)
        say(f"The study lists this key. For the call of all sites, its fingerprint is {study.fingerprint}.")
        say(f"To join, the data need not be named again: {_join_command(options)}")
        check_connection(study, key, route, ledger)
        say("The coordinator accepts this key and holds the same study. Nothing derived from data was sent.")
        return
    with sole_use(lock, f"Another process is already running this study on the ledger {ledger_path}. Stop it first."):
        try:
            policy = _policy(options)
            hospital = _admitted(options, study, key, policy, ledger)
        except FedCBTError as fault:
            if decline(study, key, route, ledger, fault):
                print("The coordinator was told that this hospital is not coming, but not why.", file=sys.stderr)
            raise
        ledger.approve(study.digest)
        remember(memory, options, defaults)
        _take_part(options, hospital, key, policy, route)


def _route(options: argparse.Namespace, study: "Study") -> "Route":
    from ..nodes.hospital_process import Route
    from ..transport.proxy import Proxy

    if options.proxy:
        Proxy.parse(options.proxy)
    wait = options.wait or (_CHECK_SECONDS if options.check else math.inf)
    return Route(options.connect or study.address or DEFAULT_ADDRESS, options.proxy, wait)


def _join_command(options: argparse.Namespace) -> str:
    """The fingerprint is left for the hospital to type, as it was agreed."""
    words = ["fedcbt", "hospital", options.study, "--key", options.key, "--approve", "FINGERPRINT"]
    words += ["--ledger", options.ledger] * bool(options.ledger)
    words += ["--no-dp"] * options.no_dp + ["--allow-change"] * options.allow_change
    return shlex.join(map(str, [*words, "--out", options.out or "result"]))


def _take_part(
    options: argparse.Namespace, hospital: "Hospital", key: "PrivateKey", policy: "Policy", route: "Route"
) -> None:
    from ..nodes.hospital_process import sign_again, take_part
    from ..results.folder import require_result_of
    from ..results.harmonised import read_fit, save_harmonised, write_fit
    from ..results.norms import write_own_offsets
    from ..results.own_notes import own_cautions, write_own_notes
    from ..workspace import held_folder
    from .progress import Progress

    study, out = hospital.study, options.out

    def store(outcome: "Outcome") -> None:
        progress.close()
        if study.settings.harmonise:
            write_fit(out, outcome.results["combat"])
        store_files(study, outcome, out)
        cautions = own_cautions(
            study, [each for each in hospital.ledger.studies() if each.population == policy.population]
        )
        write_own_notes(out, study, cautions)
        for caution in cautions:
            say(caution)

    owner, saved = owner_of(study, key), options.save_harmonised
    with (
        held_folder(out, owner, overwrite=options.overwrite, stale=FINISHED),
        held_folder(saved, owner, overwrite=options.overwrite) if saved else nullcontext(),
        Progress() as progress,
    ):
        if any((out / name).exists() for name in FINISHED):
            require_result_of(study.fingerprint, out)
            say(f"This study is finished. Its result is in {out}.")
            sign_again(study, key, route, hospital.ledger)
        else:
            results = take_part(hospital, key, route, store, progress).results
            if "norms" in results:
                write_own_offsets(out, hospital.name, results["norms"], hospital.gate.subjects)
            _draw_own_page(options, hospital)
        if saved:
            save_harmonised(read_fit(out, study, hospital.gate.subjects), hospital.groups, hospital.gate.own, saved)
            say(f"For this hospital only, its harmonised subjects: {saved}")
        if not (out / "report.html").exists():
            draw_report(out, has_figures=False)  # they would take a third of its time


def _draw_own_page(options: argparse.Namespace, hospital: "Hospital") -> None:
    from ..lab.own_fit import own_fit
    from ..report.own_page import save_own_page
    from ..results.folder import read_contrasts

    assert hospital.outcome
    fit = own_fit(
        hospital, hospital.outcome, read_contrasts(options.out), lambda: _other_hemisphere(options, hospital.study)
    )
    for warning in fit.warnings:
        say(warning)
    say(f"For this hospital only, its own data beside the study's: {save_own_page(fit, options.out)}")


def _other_hemisphere(options: argparse.Namespace, study: "Study") -> "Subjects | None":
    """In a study of one hemisphere, the other one tells for sure whether the two are swapped."""
    from .loading import dataset_from, reading_like

    others = {"lh", "rh"} ^ {each.hemisphere for each in study.populations}
    if len(others) != 1:
        return None
    unset = shared.changed(options, hemisphere=None)
    try:
        subjects = dataset_from(unset, **reading_like(study.atlas, study.views, others)).hemispheres.get(min(others))
        return subjects and subjects.aligned(study.populations[0].regions, study.views, study.atlas, "the study")
    except DataError:  # the hospital need not have it
        return None


def _require_approval(options: argparse.Namespace, study: "Study", ledger: "Ledger") -> None:
    if options.approve and _letters(options.approve) != _letters(study.fingerprint):
        raise SettingsError(
            f"{options.study} does not have the fingerprint that you approved. Get the agreed file before going on."
        )
    if not (options.check or options.approve or ledger.is_approved(study.digest)):
        raise SettingsError(
            "This study is not approved here. Read `fedcbt study show`, compare its fingerprint with the other "
            "hospitals, and pass it with --approve."
        )


def _policy(options: argparse.Namespace) -> "Policy":
    from ..core.policy import Policy, read_policy

    path = options.policy or options.key.resolve().with_suffix(".policy.toml")
    return read_policy(path) if options.policy or path.exists() else Policy()


def _admitted(
    options: argparse.Namespace, study: "Study", key: "PrivateKey", policy: "Policy", ledger: "Ledger"
) -> "Hospital":
    """The hospital, once its data, its policy and its ledger let the study in."""
    from ..analyses.predict import require_model
    from ..nodes.hospital import Hospital

    name = study.member(key.card).name
    require_model(study, options.model, options.device)
    options = _with_the_studys_names(options, study, name)
    dataset = _own_dataset(options, study, name)
    with _hiding(dataset.ids if _hides_ids(options) else ()):
        subjects = _own_subjects(options, study, dataset)
        consent = {"allow_change": options.allow_change, "no_dp": options.no_dp}
        hospital = Hospital(study, key, subjects, policy, ledger, device=options.device, **consent)
    say(f"The data fits the study: {listing(f'{len(part)} subjects in {name}' for name, part in subjects.items())}.")
    return hospital


def _hides_ids(options: argparse.Namespace) -> bool:
    return is_unattended() and not (options.show_ids or options.check)


@contextmanager
def _hiding(ids: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except DataError as fault:
        raise DataError(*(without_ids(line, ids) for line in fault.lines)) from None


def _letters(fingerprint: str) -> str:
    return re.sub(r"[\s-]", "", fingerprint).upper()


def _with_the_studys_names(options: argparse.Namespace, study: "Study", name: str) -> argparse.Namespace:
    """A group, a covariate or an outcome that the options leave open has the study's name in the data too."""
    groups = [group for group in study.coverage.groups_of[name] if group]
    given = shared.merged(options.group)
    if given.keys() - groups or bool(groups) != bool(options.group_column):
        mend = "Give --group-column, and --group NAME=CODE for each." if groups else "Use --select to choose subjects."
        whose = "The study's groups" if study.coverage.has_all_groups(name) else "The groups listed for this hospital"
        raise SettingsError(f"{whose} are: {listing(sorted(groups)) or 'none'}. {mend}")

    def columns(what: str, wanted: Sequence[str], named: list[tuple[str, str]]) -> list[tuple[str, str]]:
        folded = {name.casefold() for name, _ in named}
        if folded - set(map(str.casefold, wanted)):
            raise SettingsError(
                f"The study's {what}s are: {listing(wanted, 16) or 'none'}. Give --{what} for no other."
            )
        return [*named, *((each, each) for each in wanted if each.casefold() not in folded)]

    outcomes = [each for each in options.outcome if each != ("subcortical", "subcortical")]
    return shared.changed(
        options,
        group=[(group, given.get(group, [group])) for group in groups],
        covariate=columns("covariate", study.settings.covariates, options.covariate),
        outcome=columns("outcome", study.settings.outcomes, outcomes),
    )


def _own_dataset(options: argparse.Namespace, study: "Study", name: str) -> "Dataset":
    from .loading import dataset_from, reading_like

    sides = {each.hemisphere for each in study.populations}
    try:
        return dataset_from(options, **reading_like(study.atlas, study.coverage.views_of[name], sides))
    except DataError:
        # Until the data is read, nobody knows which words of a message are ids.
        if _hides_ids(options) and all(path.exists() for path in options.data):
            raise DataError(
                "The data cannot be read as this study needs it. The reason may name subjects, so it is not logged: "
                "to see it, run this command with --check or --show-ids."
            ) from None
        raise


def _warn_without_ids(dataset: "Dataset") -> None:
    findings = dataset.findings
    lines = [without_ids(note, dataset.ids) for note in findings.notes]
    if left_out := sum(map(len, findings.left_out.values())):
        lines.append(f"Left out {left_out:,} subjects. To see which and why, add --check or --show-ids.")
    if gaps := findings.missing_cells:
        lines.append(f"Kept {len(gaps):,} subjects with missing cells. To see which, add --check or --show-ids.")
    if findings.outliers:
        lines.append(f"Kept {len(findings.outliers):,} gross outliers. To see which, add --check or --show-ids.")
    for line in lines:
        print(printable(line), file=sys.stderr)


def _own_subjects(options: argparse.Namespace, study: "Study", dataset: "Dataset") -> "dict[str, Subjects]":
    from .loading import populations_from

    held, sides = populations_from(options, dataset), {each.hemisphere for each in study.populations}
    if _hides_ids(options):
        _warn_without_ids(dataset)
    else:
        warn_about(dataset.findings)
    # Data that names no hemisphere can serve a study of one, and the other way round.
    is_unnamed = len(sides) == len(dataset.hemispheres) == 1 and "" in (*sides, *dataset.hemispheres)
    if not is_unnamed and not sides <= dataset.hemispheres.keys():
        raise DataError(
            f"The study needs the hemispheres {listing(sorted(sides))}, and the data has "
            f"{listing(dataset.hemispheres)}. Add the missing files."
        )
    return {
        each.name: subjects
        for each in study.populations
        for key, subjects in held.items()
        if key.group == each.group and (is_unnamed or key.hemisphere == each.hemisphere)
    }
