"""`verify`: the signatures, the replayed transcript, and every file that follows from it."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..analyses.plan import analyses_of
from ..analyses.predict import require_model
from ..analyses.study_file import read_study
from ..arguments import checked
from ..core.course import Course, Rehearsal
from ..core.fingerprint import fingerprint_of
from ..core.study import Study
from ..core.transcript import Transcript, final_statement
from ..earlier.checkpoints import read_earlier_checkpoint
from ..earlier.studies import read_earlier_study
from ..errors import NotVerified, ProtocolError, StorageError
from ..files import read_json
from ..lab.local_study import SIMULATION
from ..nodes.coordinator import checkpoint as checkpoints
from ..nodes.coordinator.checkpoint import Checkpoint
from ..nodes.coordinator.evidence import LISTING, STUDY, listing_of
from ..results import harmonised, own_notes
from ..results.folder import SITES_PAGE, SUMMARY, read_predictor, read_result, result_folders, write_result
from ..results.predictor import WEIGHTS
from ..results.records import result_of, versions
from ..results.summary import FORMAT
from ..secagg import party
from ..text import listing
from ..version import __version__
from . import wording
from .differences import differences

_SHOWN_A_FILE = 3
# What only a hospital or a simulation adds, for its own use.
_OWN = ("this-hospital", SITES_PAGE, "figures/forest", harmonised.FIT)
_PAGES, _FIGURES = (".html",), (".svg", ".png")
_DATA = (".csv", ".json", ".npy", ".npz", ".safetensors")
_EMBEDDED = re.compile(rb"base64,[A-Za-z0-9+/=]+")


@dataclass(frozen=True, eq=False)
class Verification:
    """`findings` are what holds, and `limits` what was not or cannot be checked. `files` follow from the transcript.

    `arrays` are the contents of a checkpoint from an earlier release, by name.
    """

    fingerprint: str
    findings: list[str]
    limits: list[str]
    files: list[str] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict, repr=False)


class _Outsider:
    """A witness with no key to check tags with. The hospitals' signatures say that they did."""

    def open_key(self, *_: object) -> None: ...

    check_sum = was_summed = open_key


@checked()
def verify(
    folder: str | Path,
    *,
    checkpoint: str | Path | None = None,
    study: str | Path | None = None,
    model: str | None = None,
) -> Verification:
    """Check that all that a study published follows from the transcript that its hospitals signed.

    Raises a `FedCBTError` that names each changed file, sum or claim.

    Args:
        folder: the coordinator's output folder, or a simulation's. An earlier release's checkpoint is only listed.
        checkpoint: the coordinator's checkpoint.msgpack, to check a hospital's folder against.
        study: your own copy of the study file, in place of the one beside the checkpoint.
        model: the study's own model as 'FILE.py:CLASS', which is then run. Without it, its weights are not checked.

    Example: `verify("result").fingerprint`
    """
    folder = Path(folder)
    path = Path(checkpoint) if checkpoint else folder if folder.is_file() else folder / checkpoints.NAME
    folder = folder.parent if folder.is_file() else folder
    if not path.is_file():
        raise StorageError(
            f"There is no checkpoint at {path}. Give the coordinator's folder or, for a hospital's, name the "
            "coordinator's file with --checkpoint."
        )
    if checkpoints.format_of(path) < checkpoints.FORMAT:
        return _earlier(folder, path, Path(study) if study else None)
    study_path = Path(study) if study else path.with_name(STUDY)
    if not (study or study_path.exists()):
        raise NotVerified(f"{study_path} is missing: the study has not ended, or the file was removed. Give --study.")
    stated = read_study(study_path)
    if not checkpoints.is_checkpoint_of(path, stated):
        raise NotVerified(f"{study_path} was changed, or is not the study whose transcript {path} holds.")
    if model:
        require_model(stated, model)
    with Checkpoint(stated, path, is_read_only=True) as held, tempfile.TemporaryDirectory() as scratch:
        return _Verifying(stated, held, folder, Path(scratch)).run(path)


class _Verifying:
    """One folder's check. Each stage runs only if those before it found no fault, since it rests on them."""

    def __init__(self, study: Study, checkpoint: Checkpoint, folder: Path, scratch: Path) -> None:
        self._study, self._checkpoint, self._folder, self._scratch = study, checkpoint, folder, scratch
        self._transcript = Transcript(Course(study, analyses_of(study), Rehearsal()), _Outsider())
        self._versions = _versions_in(folder)
        self._release = self._versions.get("fedcbt-secure", __version__)
        self._is_earlier = wording.is_earlier(self._release)
        self._files: list[str] = []
        self._limits: list[str] = []
        self._reworded: list[str] = []  # what an earlier release put otherwise

    def run(self, path: Path) -> Verification:
        hint = f"It was written by release {self._release}, whose wording may differ. Try that."
        hints = [] if self._is_earlier or self._release == __version__ else [hint]
        _require_none([*self._listing_faults(path), *self._transcript_faults(path)])
        _require_none(list(self._result_faults()), hints)
        _require_none([*self._page_faults(), *self._stray_files()], hints)
        limits = [*self._limits_of_wording(), *dict.fromkeys(self._limits), *self._limits_of_signatures()]
        return Verification(self._study.fingerprint, list(self._findings()), limits, self._files)

    def _faults_in(self, published: Path, name: str) -> Iterator[str]:
        found = differences(published, self._scratch / name)
        prose = [each for each in found if self._is_earlier and wording.is_prose(published.name, each.place)]
        stated = [each.found for each in prose]
        places = {each.place for each in prose}
        phrases = [each.phrase for each in found if each.place not in places]
        phrases += wording.changed_numbers(stated, [each.due for each in prose])
        yield from (f"{published}: {each}." for each in phrases[:_SHOWN_A_FILE])
        if more := len(phrases[_SHOWN_A_FILE:]):
            yield f"{published}: {more:,} more differences."
        self._reworded += [f"sentences in {name}"] if prose else []
        cautions = (each.due for each in prose if each.place.startswith("cautions") and isinstance(each.due, str))
        self._limits += [f"This release would caution: {each}" for each in cautions if each not in stated]

    def _listing_faults(self, path: Path) -> Iterator[str]:
        (self._scratch / LISTING).write_bytes(listing_of(self._checkpoint))
        for folder in {self._folder, path.parent}:
            if (folder / LISTING).exists():
                yield from self._faults_in(folder / LISTING, LISTING)
        (self._scratch / LISTING).unlink()

    def _transcript_faults(self, path: Path) -> Iterator[str]:
        study, transcript, signatures = self._study, self._transcript, self._checkpoint.signatures
        if self._checkpoint.is_cut_short:
            yield f"{path} ends in the middle of a record."
        for content in self._checkpoint:
            try:
                with np.errstate(all="ignore"):
                    transcript.take(content)
            except (ProtocolError, ArithmeticError, ValueError) as fault:
                yield f"{path}: entry {transcript.position} ({checkpoints.summary_of(content)[0]}) is refused: {fault}"
                return
        if transcript.course.step or transcript.course.refusal:
            yield f"{path} stops before the study's end. {transcript.course.refusal or 'Resume the coordinator.'}"
            return
        statement = final_statement(study, transcript.head)
        if false := [name for name in signatures if not _is_signed(study, name, signatures[name], statement)]:
            yield f"{path}: {listing(false, 20)} did not sign this transcript. A sum or a signature was changed."
        if unsigned := [name for name in transcript.course.hospitals if name not in signatures]:
            yield f"{path} has no signature by {listing(unsigned, 20)}. Start the coordinator again, then those."

    def _result_faults(self) -> Iterator[str]:
        result = result_of(self._study, self._transcript.course.outcome)
        if result.predictor and not result.predictor.weights and (trained := read_predictor(self._folder)):
            result.predictor.weights.update(trained.weights)
            self._limits.append(
                f"{WEIGHTS} starts from the study's own model. To check it too, name that with --model."
            )
        write_result(result, self._scratch)
        self._files = _files_in(self._scratch)
        for name in self._files:
            if not (published := self._folder / name).is_file():
                yield f"{published} is missing."
                continue
            yield from self._faults_in(published, name)
            if published.name == SUMMARY:
                yield from _checksum_faults(published, self._scratch / name)

    def _page_faults(self) -> Iterator[str]:
        """Pages are drawn from the published files, which are now known to be right, so last bits do not matter."""
        published = _files_in(self._folder)
        if not any(name.endswith(_PAGES + _FIGURES) for name in published):
            return
        from ..report.study_report import build_report  # matplotlib is slow to import

        for name in (*self._files, *(name for name in published if name in (own_notes.NAME, SITES_PAGE))):
            shutil.copyfile(self._folder / name, self._scratch / name)
        build_report(self._scratch, has_figures=any(name.endswith(_FIGURES) for name in published))
        draws_alike = all(self._versions.get(name) == versions()[name] for name in ("matplotlib", "numpy"))
        if not draws_alike:
            self._limits.append(
                "The figures were drawn with other versions of Matplotlib or NumPy, and are not checked."
            )
        drawn = (name for name in _files_in(self._scratch) if name.endswith(_PAGES + _FIGURES * draws_alike))
        for name in (name for name in drawn if name in published and not name.startswith(_OWN)):
            found, due = ((folder / name).read_bytes() for folder in (self._folder, self._scratch))
            if found == due or (not draws_alike and _EMBEDDED.sub(b"", found) == _EMBEDDED.sub(b"", due)):
                self._files.append(name)
            elif self._is_earlier and not any(wording.changed_numbers(*map(wording.paragraphs_of, (found, due)))):
                self._reworded.append(name)
            else:
                yield f"{self._folder / name} is not what the results give. `fedcbt report` draws it anew."

    def _stray_files(self) -> Iterator[str]:
        """One that lies among the results, and looks like one, could be taken for one."""
        due = _files_in(self._scratch)
        places, others = {Path(name).parent for name in due}, []
        # An earlier release may have drawn what this one does not.
        suspect = _DATA if self._is_earlier else _DATA + _PAGES + _FIGURES
        for name in _files_in(self._folder):
            if name in (checkpoints.NAME, STUDY, LISTING) or (name in due and not name.startswith(_OWN)):
                continue
            if Path(name).parent in places and name.endswith(suspect) and not name.startswith(_OWN):
                yield f"{self._folder / name} is none of this study's results. Move it elsewhere."
            others.append(name)
        if others:
            self._limits.append(f"Not part of the study's results, and not checked: {listing(others, 10)}.")

    def _findings(self) -> Iterator[str]:
        study, signers = self._study, self._study.in_order(self._checkpoint.signatures)
        yield f"Signed by {len(signers)} of {len(study.names)} hospitals: {listing(signers, len(signers))}."
        plan = listing((each.name for each in study.plan), len(study.plan))
        yield f"The transcript's {self._transcript.position:,} entries follow the plan: {plan}."
        yield f"Transcript: {self._transcript.head.hex()}"
        if study.settings.is_private:
            yield f"Its releases add up to epsilon {study.budget.epsilon():.3g} at delta {study.settings.delta:g}."
        else:
            yield "The study has no differential privacy, so its sums and results are personal data."
        but = ", but for the wording named below" if self._reworded else ""
        yield f"Every number and claim in {len(self._files):,} files follows from the transcript{but}."

    def _limits_of_wording(self) -> Iterator[str]:
        if names := list(dict.fromkeys(self._reworded)):
            yield (
                f"Not vouched for, since this release would word or draw them otherwise: {listing(names, len(names))}. "
                f"Pages repeat a summary's sentences. Release {self._release}, which the folder names, can check them."
            )

    def _limits_of_signatures(self) -> Iterator[str]:
        if dropped := [name for name in self._study.names if name not in self._checkpoint.signatures]:
            yield f"Dropped from the study, and did not sign: {listing(dropped, len(dropped))}."
        if self._study.name == SIMULATION:
            yield "This is a simulation: one process held every key, so the signatures prove nothing."
        yield (
            "Anyone can make up a study with keys of their own, so ask a hospital for the fingerprint. That each one "
            "used its true data, and added its noise, rests on its word."
        )


def _versions_in(folder: Path) -> dict[str, str]:
    try:
        return read_result(result_folders(folder)[0]).summary.versions
    except StorageError:
        return {}


def _earlier(folder: Path, path: Path, study: Path | None) -> Verification:
    held = read_earlier_checkpoint(path)
    fingerprint = fingerprint_of(held.study)
    if study and not ((stated := read_earlier_study(study)) and stated.digest == held.study):
        raise NotVerified(f"{study} is not the study of {path}, whose fingerprint is {fingerprint}.")
    findings = [
        f"This checkpoint is in format {held.format}, from an earlier release, and holds {len(held.arrays):,} arrays.",
        "Its chain of hashes is intact." if held.head else "It can be read whole. That format has no checksum.",
        f"The result was delivered to {listing(held.delivered, 255) or 'no hospital'}.",
    ]
    if (folder / SUMMARY).exists():
        for each in result_folders(folder):
            summary = read_result(each).summary
            if summary.fingerprint != fingerprint or summary.transcript not in ("", held.head.hex()):
                raise NotVerified(f"The result in {each} is not of the transcript that {path} holds.")
        findings.append("The result beside it names this study, and its templates are undamaged.")
    limit = "Hospitals did not sign then, and the old plans are not run again, so no result is recomputed."
    return Verification(fingerprint, findings, [limit], arrays=held.arrays)


def _checksum_faults(summary: Path, recomputed: Path) -> Iterator[str]:
    try:
        stated = read_json(summary, FORMAT).get("checksums")
    except StorageError as fault:
        yield str(fault)
        return
    paths = {name: summary.parent / name for name in read_json(recomputed, FORMAT)["checksums"]}
    due = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in paths.items() if path.is_file()}
    if stated != due:
        wrong = [name for name in due if not isinstance(stated, dict) or stated.get(name) != due[name]]
        yield f"{summary}: its checksums are not those of {listing(wrong) or 'the files beside it'}."


def _is_signed(study: Study, name: str, signature: bytes, statement: bytes) -> bool:
    try:
        party.verify(study.identities, name, signature, statement)
    except ProtocolError:
        return False
    return True


def _files_in(folder: Path) -> list[str]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(name.as_posix() for name in names if not any(part.startswith(".") for part in name.parts))


def _require_none(faults: Sequence[str], hints: Sequence[str] = ()) -> None:
    if faults:
        raise NotVerified("This folder does not verify.", *faults, *hints)
