"""Files that list one scan's regions: CAT12's XML, CIFTI's .pscalar.nii, CIVET's lobes and ENIGMA's DTI tracts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ..atlases import atlas_named
from ..columns import Hint, parse_column
from ..names import MEASURES, name_key, view_named
from ..records import Unusable
from .formats import damage_reported
from .sheets import Sheet, read_sheets
from .tall_tables import Wide

_CAT12 = re.compile(r"catROIs_(?P<subject>.+?)(_T1w)?\.xml")
_DTI = re.compile(r"(?P<subject>.+?)(_(?P<view>FA|MD|AD|RD|L1))?_ROIout(_avg)?\.csv")
_CIVET = re.compile(r"(/(?P<subject>[^/]+)/surfaces/)?[^/]*_lobe_[^/]*\.dat$")


class _List(NamedTuple):
    """Each measure's values, a label each. The measure is '' if the file does not say."""

    labels: Sequence[str]
    values: Mapping[str, Sequence[object]]
    atlas: str = ""


def is_scan_file(path: Path) -> bool:
    return path.name.endswith(".pscalar.nii") or any(form.fullmatch(path.name) for form in (_CAT12, _DTI, _CIVET))


def starts_like_one(path: Path) -> bool:
    """For the two formats in text, under any name."""
    with path.open("rb") as file:
        return bool(re.search(rb"^(\W*Tract\W+Average|# *Label +ROI)", file.read(2000), re.MULTILINE))


def sheets_of_scan(path: Path, hint: Hint) -> Iterator[Wide]:
    """A table of one row for each atlas. Labels of neither side, beside those of one, are phenotypes."""
    found = _CAT12.fullmatch(path.name) or _DTI.fullmatch(path.name) or _CIVET.search(path.absolute().as_posix())
    named = found.groupdict() if found else {}
    subject = named.get("subject")
    with damage_reported(path, "Write it again with the tool that made it."):
        if path.suffix == ".xml":
            lists = list(_cat12(path))
        elif path.suffix == ".nii":
            lists = [_pscalar(path, bool(hint.measure))]
        else:
            lists = [_two_columns(path, (named.get("view") or "").lower())]
        if any(len(values) != len(each.labels) for each in lists for values in each.values.values()):
            raise ValueError
    for labels, values, atlas in lists:
        keys = [(label, view_named(measure or hint.measure)) for measure in values for label in labels]
        if not all(view for _, view in keys):
            raise Unusable("regions that do not say what was measured. Say it with --views, as in --views fa")
        parsed = [parse_column(label, hint._replace(measure=view), "any") for label, view in keys]
        is_sided = any(column and column.hemisphere for column in parsed)
        columns = {at: column for at, column in enumerate(parsed) if column and (column.hemisphere or not is_sided)}
        header = [f"{label}_{view}" for label, view in keys] + ["subject"] * bool(subject)
        row = [str(value) for each in values.values() for value in each] + ([subject] if subject else [])
        yield Wide(Sheet(str(path), "\t", header, ["\t".join(row)]), columns, atlas_named(atlas) or hint.atlas)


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
