"""FreeSurfer's and FastSurfer's own output: stats files, and surface overlays under an annotation."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..errors import DataError
from ..files import read_text
from ..text import listing, suggestion
from .atlases import atlas_named, atlas_of, known_region
from .columns import Column
from .measures import Block
from .names import MEASURES, is_region, name_key
from .options import Findings, ReadOptions

_STATS_NAME = re.compile(r"(?:^|[._-])([lr]h)\.(.+)\.stats$")
_NOT_A_PARCELLATION = re.compile(r"curv|w-g\.pct|.*\.pial|BA([._].*)?|.*exvivo.*")
_SUBJECT_FOLDERS = ("stats", "surf", "mri", "scripts", "label")
_TEMPLATE_SUBJECTS = re.compile(r"fsaverage.*|[lr]h\.EC_average|cvs_avg35.*")
_VERSION_BY_REVISION = {"1.693.2.2": "5.1", "1.693": "5", "1.781": "6.0"}


def subject_folders(folder: Path) -> list[Path]:
    """The folder itself if it is one subject's, or the subjects in it if it is a SUBJECTS_DIR."""
    if any(folder.glob("stats/[lr]h.*.stats")):
        return [folder]
    found = [child for child in sorted(folder.iterdir()) if any((child / name).is_dir() for name in _SUBJECT_FOLDERS)]
    return [child for child in found if not _TEMPLATE_SUBJECTS.fullmatch(child.name)]


def read_freesurfer(
    folders: Sequence[Path], loose: Sequence[Path], options: ReadOptions, findings: Findings
) -> list[Block]:
    """The chosen atlas from subjects' folders and from loose stats files."""
    files = {folder: sorted(folder.glob("stats/*.stats")) for folder in folders} | {path: [path] for path in loose}
    annotations = {
        path: found[2] for paths in files.values() for path in paths if (found := _STATS_NAME.search(path.name))
    }
    atlases = {path: atlas_named(name) for path, name in annotations.items() if not _NOT_A_PARCELLATION.fullmatch(name)}
    atlas = _choose_atlas(sorted(set(atlases.values())), options, findings)
    blocks = []
    for source, paths in files.items():
        # FastSurfer can leave the same table under two names.
        chosen = list({path.name[:2]: path for path in paths if atlases.get(path) == atlas}.values())
        if not chosen and source in folders:
            findings.leave_out(source.name, f"unfinished: no {atlas} stats")
        for path in chosen:
            folder = path.absolute().parent.parent if path.absolute().parent.name == "stats" else None
            try:
                block = _read_stats(path, folder, findings)
                overlays = [_read_overlay(folder, block, annotations[path], name) for name in options.overlays]
            except DataError as fault:
                findings.leave_out(folder.name if folder else path.name, f"unfinished: {fault}")
            else:
                blocks += [block, *overlays]
    if not blocks:
        raise DataError(f"No subject could be read ({listing(findings.left_out, 2)}). Let recon-all finish first.")
    if {version[0] == "5" for version in findings.freesurfer_versions} == {True, False}:
        findings.notes.append("FreeSurfer 5 and later versions are mixed here, and they compute volumes differently.")
    return blocks


def _choose_atlas(found: list[str], options: ReadOptions, findings: Findings) -> str:
    if not found:
        raise DataError("No cortical stats file (such as stats/lh.aparc.stats) was found. Let recon-all finish first.")
    if options.atlas:
        if atlas_named(options.atlas) not in found:
            raise DataError(f"There are no stats for the atlas '{options.atlas}'. {suggestion(options.atlas, found)}")
        return atlas_named(options.atlas)
    if len(found) > 1:
        if "desikan" not in found:
            raise DataError(f"There are stats for several atlases ({listing(found)}). Choose one with --atlas.")
        findings.notes.append(f"There are stats for {listing(found)}. Using desikan; choose another with --atlas.")
        return "desikan"
    return found[0]


def _read_stats(path: Path, folder: Path | None, findings: Findings) -> Block:
    """The folder names the subject, as it does for aparcstats2table; a loose file's header does otherwise."""
    text = read_text(path, DataError)
    header = dict(
        re.findall(
            r"^# *(subjectname|hemi|AnnotationFile|ColHeaders|mrisurf.c-cvs_version) +(.*\S)",
            text,
            re.MULTILINE,
        )
    )
    rows = [cells for line in text.split("\n") if (cells := line.split()) and not line.startswith("#")]
    measures = header.get("ColHeaders", "").split()[1:]
    try:
        rows = [row for row in rows if _is_region(row[0])]
        values = np.array([row[1:] for row in rows], np.float64).reshape(1, len(rows) * len(measures))
    except ValueError:
        values = np.empty((1, 0))
    if not values.size:
        raise DataError(f"{path.name} is empty or cut short")
    if version := _version(header.get("mrisurf.c-cvs_version", "")):
        findings.freesurfer_versions.add(version)
    named = _STATS_NAME.search(path.name)
    side, annotation = named.groups() if named else ("", "")
    annotation = re.sub(r"^.*[lr]h\.|\.annot$", "", str(header.get("AnnotationFile", annotation)))
    columns, proven = _stats_columns(header.get("hemi", side), tuple(row[0] for row in rows), tuple(measures))
    subject = folder.name if folder else header.get("subjectname", path.absolute().parent.name)
    return Block(str(path), [subject], columns, values, atlas_named(annotation) or proven)


_is_region = lru_cache(maxsize=4096)(is_region)


@lru_cache(maxsize=64)
def _stats_columns(side: str, regions: tuple[str, ...], measures: tuple[str, ...]) -> tuple[tuple[Column, ...], str]:
    columns = (Column(side, known_region(region) or region, name_key(each)) for region in regions for each in measures)
    return tuple(columns), atlas_of(regions)


def _version(stamp: str) -> str:
    if release := re.fullmatch(r"v?(\d+\.\d+[\w.-]*)", stamp):
        return release[1]
    return next((version for revision, version in _VERSION_BY_REVISION.items() if f",v {revision}" in stamp), "")


def _read_overlay(folder: Path | None, stats: Block, annotation: str, overlay: str) -> Block:
    """The mean of surf/?h.OVERLAY over the vertices of each region."""
    import nibabel  # slow to import, and only overlays need it

    if folder is None:
        raise DataError("overlays need the subject's whole folder")
    side = stats.columns[0].hemisphere
    annotation_path, path = (
        folder / "label" / f"{side}.{annotation}.annot",
        folder / "surf" / f"{side}.{overlay}",
    )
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
    columns = tuple(Column(side, known_region(name) or name, view) for name in regions.values())
    return Block(str(path), stats.ids, columns, (sums[list(regions)] / counts[list(regions)])[None], stats.atlas)
