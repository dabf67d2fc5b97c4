"""Which names in a table are regional measures: by their own words, or as --columns says."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...errors import DataError, SettingsError
from ...text import listing, printable
from ..atlases import ATLASES, SUBCORTICAL, known_region, split_hemisphere, standard_name
from ..cells import clean
from ..columns import Accepts, Column, Hint, parse_column
from ..names import HEMISPHERES, is_quality, is_region, view_named
from ..subjects import MAX_REGIONS
from .patterns import ANY_SIDE, fields_in
from .sheets import read_sheets

_FIELDS = ("hemisphere", "region", "view")
_SIDES = ("left|right", "lh|rh", "l|r")
_FEWEST_LIKELY = 3
_MAPPING = "a table with the columns column, hemisphere, region and view"


@dataclass(frozen=True)
class ColumnNames:
    """`given` is --columns: a pattern, or the path of a mapping table. `subcortical` takes only those structures."""

    given: str = ""
    subcortical: bool = False

    def among(self, names: Sequence[str], hint: Hint, source: str, accepts: Accepts = "likely") -> dict[int, Column]:
        """The names that are regional measures, by position; none unless there are two regions."""
        if self.given:
            # A side that is glued to a name is spelt one way throughout: Lhippo is not lh and ippo.
            spellings = _SIDES if "{hemisphere}{" in self.given else [ANY_SIDE]
            readings = [self._as_given(names, hint, sides) for sides in spellings]
            return max(readings, key=lambda columns: (len(columns) - len(_regions(columns)), len(columns)))
        if self.subcortical:
            found = {place: _structure(name, hint.measure or "volume") for place, name in enumerate(names)}
            columns = {place: column for place, column in found.items() if column}
            return columns if len(_regions(columns)) > 1 else {}
        columns = _parsed(names, hint, "sure", source)
        if accepts == "any" and not columns:
            columns = _parsed(names, hint, "any", source)
        regions = _regions(columns)
        complete = max((members for members in ATLASES.values() if regions >= set(members)), key=len, default=())
        if len(regions) < 1.25 * len(complete):
            # Beside a complete known atlas, a few other names are covariates that happen to look like regions.
            return {place: column for place, column in columns.items() if column.region in complete}
        if not complete and accepts != "sure":
            columns = _with_likely(columns, _parsed(names, hint, accepts, source))
        return columns if len(_regions(columns)) > 1 else {}

    def why_none(self, names: Sequence[str]) -> str:
        """What may be done about a table in which no regions were found."""
        if self.given:
            return "none of its columns fits --columns with a view"
        if sum(bool(parse_column(name, Hint(measure="unknown"))) for name in names[:200]) > 1:
            return "regions whose names do not say what was measured. Say it with --views, as in --views thickness"
        return (
            "it looks like a phenotype table, to be given together with the data. Regional measures need names like "
            "lh_cuneus_thickness, or --columns with a pattern such as 'ct_{hemisphere}_{region}'. For the codes of "
            f"ADNI, UK Biobank or ABCD, --columns takes {_MAPPING}"
        )

    def _as_given(self, names: Sequence[str], hint: Hint, sides: str) -> dict[int, Column]:
        is_pattern, columns = "{" in self.given, {}
        if is_pattern and "{region}" not in self.given:
            raise SettingsError("--columns needs the field {region}, as in 'ct_{hemisphere}_{region}'.")
        for place, name in enumerate(names):
            if is_pattern:
                fields = fields_in(name.replace("/", " "), self.given.replace("/", " "), _FIELDS, "--columns", sides)
            else:
                fields = self._mapping.get(name.casefold())
            if not (fields and (view := view_named(fields.get("view") or hint.measure))):
                continue
            side, region = split_hemisphere(fields["region"])
            if fields.get("hemisphere") or not side:
                side, region = fields.get("hemisphere") or hint.hemisphere, fields["region"]
            if structure := _structure(f"{side}_{region}", view):
                columns[place] = structure
            elif not is_pattern or (is_region(region) and not is_quality(name)):
                columns[place] = Column(side, known_region(region) or region, view)
        return columns

    @cached_property
    def _mapping(self) -> dict[str, dict[str, str]]:
        path = Path(self.given)
        if not path.is_file():
            raise SettingsError(
                f"--columns '{printable(str(path))}' is no file and has no field. Give a pattern such as "
                f"'ct_{{hemisphere}}_{{region}}', or {_MAPPING}."
            )
        mapping = {}
        for sheet in read_sheets(path):
            header = [name.casefold().replace("measure", "view") for name in sheet.header]
            for row in sheet.rows():
                fields = dict(zip(header, map(clean, row), strict=False))
                side = fields.get("hemisphere", "").casefold()
                if not (fields.get("column") and fields.get("region")) or (side and side not in HEMISPHERES):
                    raise DataError(
                        f"The row '{listing(row)}' of {path} does not fit. --columns takes {_MAPPING} (lh or rh)."
                    )
                mapping[fields["column"].casefold()] = fields | {"hemisphere": HEMISPHERES.get(side, "")}
        return mapping


def _structure(name: str, measure: str) -> Column | None:
    standard = standard_name(name)
    return Column(*split_hemisphere(standard), measure) if standard in SUBCORTICAL else None


def _parsed(names: Sequence[str], hint: Hint, accepts: Accepts, source: str) -> dict[int, Column]:
    columns, regions = {}, set()
    for place, name in enumerate(names):
        if column := parse_column(name, hint, accepts):
            columns[place] = column
            regions.add(column.region)
        if len(regions) > 4 * MAX_REGIONS:
            raise DataError(f"{source} has over {MAX_REGIONS:,} regions, which is the limit. Use a coarser atlas.")
    return columns


def _regions(columns: dict[int, Column]) -> set[str]:
    return {column.region for column in columns.values()}


def _with_likely(sure: dict[int, Column], likely: dict[int, Column]) -> dict[int, Column]:
    """Another atlas may share a few names with FreeSurfer's, as AAL does. Then its other regions count too.

    They must be half as many as the sure ones and like them in form, so that a few covariates do not pass.
    """
    forms = {(bool(column.hemisphere), column.measure) for column in sure.values()}
    added = {
        place: column
        for place, column in likely.items()
        if place not in sure and ((bool(column.hemisphere), column.measure) in forms if sure else column.hemisphere)
    }
    is_an_atlas = len(_regions(added)) >= max(_FEWEST_LIKELY, len(_regions(sure)) / 2 if sure else 2 * _FEWEST_LIKELY)
    return dict(sorted((sure | added).items())) if is_an_atlas else sure
