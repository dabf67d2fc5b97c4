"""FreeSurfer's and FastSurfer's own output: stats files, and surface overlays under an annotation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...files import read_text
from ...text import listing
from ..atlases import atlas_named, atlas_of, known_region
from ..ids import split_visit
from ..names import MEASURES, is_region, name_key
from ..options import Findings, ReadOptions
from ..records import Record
from ..regions import chosen_atlas
from .file_names import Name, named_by_layout
from .sheets import Sheet

_STATS_NAME = re.compile(r"(?:^|[._-])([lr]h)\.(.+)\.stats$")
_NOT_A_PARCELLATION = re.compile(r"curv|w-g\.pct|.*\.pial|BA([._].*)?|.*exvivo.*")
_SUBJECT_FOLDERS = ("stats", "surf", "mri", "scripts", "label")
_TEMPLATE_SUBJECTS = re.compile(r"fsaverage.*|[lr]h\.EC_average|cvs_avg35.*")
_BIDS_SESSION = re.compile(r"(sub-[^\W_]+)/(ses-[^\W_]+)")
_VERSION_BY_REVISION = {"1.693.2.2": "5.1", "1.693": "5", "1.781": "6.0"}


def is_stats_file(path: Path) -> bool:
    """Some people give that suffix to tables too."""
    return path.suffix == ".stats" and path.read_bytes()[:200].lstrip(b"\xef\xbb\xbf \r\n")[:1] in (b"#", b"")


def subject_folders(folder: Path) -> list[Path]:
    """The folder itself if it is one subject's, or the subjects in it if it is a SUBJECTS_DIR."""
    if _has_stats(folder):
        return [folder.absolute() if folder.name not in ("", "..") else folder.resolve()]
    found = [child for child in sorted(folder.iterdir()) if any((child / name).is_dir() for name in _SUBJECT_FOLDERS)]
    # Other tools have folders named surf and stats too.
    is_freesurfer = any(_has_stats(each) or any(each.glob("scripts/recon-all*")) for each in found)
    return [child.absolute() for child in found] if is_freesurfer else []


def _has_stats(folder: Path) -> bool:
    return any(folder.glob("stats/[lr]h.*.stats")) or (folder / "stats" / "aseg.stats").is_file()


def has_cortex(folders: Sequence[Path], loose: Sequence[Path]) -> bool:
    return any(_STATS_NAME.search(path.name) for path in loose) or any(any(f.glob("stats/[lr]h.*")) for f in folders)


def aseg_sheet(folders: Sequence[Path], loose: Sequence[Path], options: ReadOptions) -> Sheet | None:
    """The subjects' aseg.stats as one table, like that of asegstats2table."""
    paths = [folder / "stats" / "aseg.stats" for folder in _scans(folders, Findings())]
    rows = {}
    for path in filter(Path.is_file, [*paths, *(path for path in loose if path.name.endswith("aseg.stats"))]):
        name = named_by_layout(path, options.layout) or Name()
        subject = name._replace(subject=name.subject or _subject(path, read_text(path, DataError))).id
        rows[path] = {"subject": subject} | ({"visit": name.visit} if name.visit else {}) | _aseg(path)
    header = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = ["\t".join(row.get(name, "") for name in header) for row in rows.values()]
    return Sheet("aseg.stats", "\t", header, lines) if rows else None


def _aseg(path: Path) -> dict[str, str]:
    """Each structure's volume, and the measures of the whole brain."""
    text = read_text(path, DataError) if path.is_file() else ""
    measures = re.findall(r"^# Measure [^,]*, *([^,]+),.*, *([\d.]+), *\S+ *$", text, re.MULTILINE)
    structures = re.findall(r"^ *\d+ +\d+ +\d+ +([\d.]+) +(\S+) ", text, re.MULTILINE)
    return {name.removesuffix("-Proper"): volume for volume, name in structures} | dict(measures)


def _subject(path: Path, text: str) -> str:
    """The folder names the subject, as it does for aparcstats2table; a loose file's header does otherwise."""
    folder = path.absolute().parent
    named = re.search(r"^# *subjectname +(.*\S)", text, re.MULTILINE)
    return folder.parent.name if folder.name == "stats" else named[1] if named else folder.name


def _scans(folders: Sequence[Path], findings: Findings) -> list[Path]:
    bases = set(_bases(folders).values())
    averages = {each for each in folders if each.name in bases or _TEMPLATE_SUBJECTS.fullmatch(each.name)}
    for average in sorted(averages):
        findings.pass_over(average, "a template or the base of a longitudinal series, not a scan")
    return [each for each in folders if each not in averages]


def read_freesurfer(
    folders: Sequence[Path], loose: Sequence[Path], options: ReadOptions, findings: Findings
) -> list[Record]:
    """The chosen atlas from subjects' folders and from loose stats files."""
    base_of, folders = _bases(folders), _scans(folders, findings)
    files = {folder: sorted(folder.glob("stats/*.stats")) for folder in folders} | {path: [path] for path in loose}
    annotations = {
        path: found[2] for paths in files.values() for path in paths if (found := _STATS_NAME.search(path.name))
    }
    atlases = {path: atlas_named(name) for path, name in annotations.items() if not _NOT_A_PARCELLATION.fullmatch(name)}
    atlas = _choose_atlas(sorted(set(atlases.values())), options, findings)
    for path in (path for path in loose if atlases.get(path) != atlas and not path.name.endswith("aseg.stats")):
        findings.pass_over(path, f"not cortical stats of the {atlas} atlas")
    records = []
    for source, paths in files.items():
        # FastSurfer can leave the same table under two names.
        chosen = list({path.name[:2]: path for path in paths if atlases.get(path) == atlas}.values())
        if not chosen and source in folders:
            findings.leave_out(source.name, f"unfinished: no {atlas} stats")
        for path in chosen:
            folder = path.absolute().parent.parent if path.absolute().parent.name == "stats" else None
            try:
                record = _read_stats(path, findings)
                if path == chosen[0]:
                    record = replace(record, cells=_aseg(path.with_name(re.sub(r"[lr]h\..*", "aseg.stats", path.name))))
                overlays = [_read_overlay(folder, record, annotations[path], name) for name in options.overlays]
            except DataError as fault:
                findings.leave_out(folder.name if folder else path.name, f"unfinished: {fault}")
            else:
                records += [_placed(each, path, base_of, options.layout) for each in (record, *overlays)]
    if not records:
        raise DataError(f"No subject could be read ({listing(findings.left_out, 2)}). Let recon-all finish first.")
    if {version[0] == "5" for version in findings.freesurfer_versions} == {True, False}:
        findings.notes.append("FreeSurfer 5 and later versions are mixed here, and they compute volumes differently.")
    return records


def _placed(record: Record, path: Path, base_of: Mapping[str, str], layout: str | None) -> Record:
    """With the person and the visit that --layout, BIDS folders or a longitudinal base give."""
    (subject,) = record.ids
    if name := named_by_layout(path, layout):
        return replace(record, ids=[name._replace(subject=name.subject or subject).id], visits=[name.visit])
    above = "/".join(path.absolute().parts[-5:-3])
    if (session := _BIDS_SESSION.fullmatch(above)) and session[1] not in subject:
        return replace(record, people=[session[1]], visits=[session[2]])
    if subject in base_of:
        return replace(record, people=[base_of[subject]], visits=[split_visit(subject)[1] or subject])
    return record


def _choose_atlas(found: list[str], options: ReadOptions, findings: Findings) -> str:
    if len(found) > 1 and "desikan" in found and not options.atlas:
        findings.notes.append(f"There are stats for {listing(found)}. Using desikan; choose another with --atlas.")
        return "desikan"
    if atlas := chosen_atlas(found, options.atlas):
        return atlas
    raise DataError("No cortical stats file (such as stats/lh.aparc.stats) was found. Let recon-all finish first.")


def _read_stats(path: Path, findings: Findings) -> Record:
    text = read_text(path, DataError)
    header = dict(re.findall(r"^# *(hemi|AnnotationFile|ColHeaders|mrisurf.c-cvs_version) +(.*\S)", text, re.MULTILINE))
    rows = [cells for line in text.split("\n") if (cells := line.split()) and not line.startswith("#")]
    measures = header.get("ColHeaders", "").split()[1:]
    try:
        rows = [row for row in rows if is_region(row[0])]
        values = np.array([row[1:] for row in rows], np.float64).reshape(1, len(rows), len(measures))
    except ValueError:
        values = np.empty((1, 0))
    if not values.size:
        raise DataError(f"{path.name} is empty or cut short")
    if version := _version(header.get("mrisurf.c-cvs_version", "")):
        findings.freesurfer_versions.add(version)
    named = _STATS_NAME.search(path.name)
    side, annotation = named.groups() if named else ("", "")
    annotation = re.sub(r"^.*[lr]h\.|\.annot$", "", str(header.get("AnnotationFile", annotation)))
    regions, proven = _regions(tuple(row[0] for row in rows))
    return Record(
        source=str(path),
        ids=[_subject(path, text)],
        regions=regions,
        views=tuple(map(name_key, measures)),
        values=values,
        hemisphere=str(header.get("hemi", side)),
        atlas=atlas_named(annotation) or proven,
    )


@lru_cache(maxsize=64)
def _regions(labels: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    return tuple(known_region(label) or label for label in labels), atlas_of(labels)


def _bases(folders: Sequence[Path]) -> dict[str, str]:
    """The base of each timepoint of the longitudinal stream. A base is an average of its timepoints, not a scan."""
    lists = [folder / "base-tps" for folder in folders]
    return {name: path.parent.name for path in lists if path.is_file() for name in read_text(path, DataError).split()}


def _version(stamp: str) -> str:
    if release := re.fullmatch(r"v?(\d+\.\d+[\w.-]*)", stamp):
        return release[1]
    return next((version for revision, version in _VERSION_BY_REVISION.items() if f",v {revision}" in stamp), "")


def _read_overlay(folder: Path | None, stats: Record, annotation: str, overlay: str) -> Record:
    """The mean of surf/?h.OVERLAY over the vertices of each region."""
    import nibabel  # slow to import, and only overlays need it

    if folder is None:
        raise DataError("overlays need the subject's whole folder")
    side = stats.hemisphere
    annotation_path, path = folder / "label" / f"{side}.{annotation}.annot", folder / "surf" / f"{side}.{overlay}"
    try:
        labels, _, names = nibabel.freesurfer.read_annot(annotation_path)
        is_image = path.suffix in (".mgh", ".mgz")
        vertices = np.ravel(nibabel.load(path).dataobj) if is_image else nibabel.freesurfer.read_morph_data(path)
        sums = np.bincount(labels[labels >= 0], vertices[labels >= 0], len(names))
    except Exception:  # nibabel raises bare Exceptions, among others
        raise DataError(f"{path.name} or {annotation_path.name} is missing, damaged or of another surface") from None
    counts = np.bincount(labels[labels >= 0], minlength=len(names))
    regions = {place: name.decode(errors="replace") for place, name in enumerate(names) if counts[place]}
    regions = {place: name for place, name in regions.items() if is_region(name)}
    view = re.sub(r"\.mg[hz]$", "", overlay)
    view = f"vertex_{view}" if name_key(view) in MEASURES else view
    means = (sums[list(regions)] / counts[list(regions)])[None, :, None]
    return replace(stats, source=str(path), regions=_regions(tuple(regions.values()))[0], views=(view,), values=means)
