"""Files that list one scan's regions: CAT12's XML, CIFTI's .pscalar.nii, CIVET's lobes and ENIGMA's DTI tracts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ..atlases import atlas_named, atlas_of
from ..columns import Hint, file_hint, parse_column
from ..names import MEASURES, name_key, view_named
from ..records import Record, Unusable
from .file_names import Name
from .formats import damage_reported
from .sheets import read_sheets

_CAT12 = re.compile(r"catROIs_(?P<subject>.+?)(_T1w)?\.xml")
_DTI = re.compile(r"(?P<subject>.+?)(_(?P<view>FA|MD|AD|RD|L1))?_ROIout(_avg)?\.csv")
_CIVET = re.compile(r".*_lobe_.*\.dat")


class _List(NamedTuple):
    """Each measure's values, a label each. The measure is '' if the file does not say."""

    labels: Sequence[str]
    values: Mapping[str, Sequence[object]]
    atlas: str = ""


def is_scan_file(path: Path) -> bool:
    return path.name.endswith(".pscalar.nii") or any(form.fullmatch(path.name) for form in (_CAT12, _DTI, _CIVET))


def read_scan_file(path: Path, name: Name, assumed_view: str) -> Iterator[Record]:
    """`name` is what --layout says. Labels of neither side, beside those of one, are phenotypes."""
    guessed, subject = file_hint(path.name), ""
    with damage_reported(path, "Write it again with the tool that made it."):
        if found := _CAT12.fullmatch(path.name):
            subject, lists = found["subject"], list(_cat12(path))
        elif found := _DTI.fullmatch(path.name):
            subject, lists = found["subject"], [_two_columns(path, (found["view"] or "").lower())]
        elif _CIVET.fullmatch(path.name):
            subject, lists = path.absolute().parts[-3] * (path.parent.name == "surfaces"), [_two_columns(path, "")]
        else:
            lists = [_pscalar(path, bool(name.view or guessed.measure or assumed_view))]
        tables = [
            (each, measure, np.array(cells, np.float64)) for each in lists for measure, cells in each.values.items()
        ]
        if any(len(values) != len(each.labels) for each, _, values in tables):
            raise ValueError
    for (labels, _, atlas), measure, values in tables:
        if not (view := view_named(measure or name.view or guessed.measure or assumed_view)):
            raise Unusable("regions that do not say what was measured. Say it with --views, as in --views fa")
        hint = Hint(name.hemisphere or guessed.hemisphere, "", view)
        columns = {at: column for at, label in enumerate(labels) if (column := parse_column(label, hint, "any"))}
        sides = {column.hemisphere for column in columns.values()}
        for side in sorted(sides - {""}) or sides:
            regions = {at: column.region for at, column in columns.items() if column.hemisphere == side}
            others = [
                at for at in range(len(labels)) if at not in columns or columns[at].hemisphere not in (side, "lh", "rh")
            ]
            yield Record(
                source=str(path),
                ids=[name.subject or subject or "row 1"],
                has_ids=bool(name.subject or subject),
                regions=tuple(regions.values()),
                views=(view,),
                values=values[list(regions)][None, :, None],
                hemisphere=side,
                atlas=atlas_named(name.atlas or atlas) or atlas_of(regions.values()),
                cells={f"{labels[at]}_{view}": str(values[at]) for at in others},
            )


def _cat12(path: Path) -> Iterator[_List]:
    for atlas in ElementTree.parse(path).iterfind("*[data]"):
        values = {each.tag: re.split(r"[;\s]+", (each.text or "").strip("[] \n")) for each in atlas.iterfind("data/*")}
        yield _List([item.text or "" for item in atlas.iterfind("names/item")], values, atlas.tag)


def _two_columns(path: Path, measure: str) -> _List:
    (sheet,) = read_sheets(path)
    rows = [row for row in (sheet.header, *sheet.rows()) if re.match(r"[-+.\d]|nan", row[1], re.IGNORECASE)]
    return _List([row[0] for row in rows], {measure: [row[1] for row in rows]})


def _pscalar(path: Path, is_view_known: bool) -> _List:
    """The name of a file's only map is often that of some other file."""
    import nibabel  # slow to import

    image = nibabel.cifti2.Cifti2Image.from_filename(path)
    maps, parcels = (list(map(str, image.header.get_axis(axis).name)) for axis in (0, 1))
    if len(maps) == 1 and is_view_known and name_key(maps[0]) not in MEASURES:
        maps = [""]
    if len(set(maps)) < len(maps):
        raise Unusable("several maps of one name. Name them with wb_command -set-map-names")
    return _List(parcels, dict(zip(maps, image.get_fdata().tolist(), strict=True)))
