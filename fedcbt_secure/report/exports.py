"""A study's results as files for other tools. Each format is a function from the study to files by name."""

import io
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.io import savemat

from ..data.atlases import ATLASES, LOBES, known_region, lobe_of, split_hemisphere
from ..errors import SettingsError
from ..results.folder import Saved
from ..results.summary import LEVEL
from ..results.tables import table_bytes
from ..text import slug, slugs
from .contents import Contents, mean_edge_weights, region_label

Files = dict[str, bytes]
Region = tuple[str, str]  # hemisphere and name

FORMAT = 1
ENIGMA_ORDER = [f"{side}_{name}" for side in "LR" for name in ATLASES["desikan"]]
_STATISTICS = ["effect", "se", "low", "high", "d", "p", "q"]


def brainnet(contents: Contents) -> Files:
    """A template's nodes are coloured by lobe. A contrast's are 1 (lower), 2 (not found) or 3 (higher)."""
    files: Files = {}
    lobes = [*LOBES.values(), None]
    for each in contents.populations:
        regions = _regions_of(each)
        colours = [1 + lobes.index(lobe_of(name)) for _, name in regions]
        name, sizes = contents.file_names[each.summary.population], mean_edge_weights(each.template)
        files |= _network(contents, name, regions, np.array(colours), sizes, each.template)
    places = {region: place for place, region in enumerate(contents.regions)}
    for name, rows in _contrasts(contents):
        colour, sizes, edges = np.full(len(places), 2), np.zeros(len(places)), np.zeros((len(places),) * 2)
        for row in rows[rows["d"].notna()].itertuples():  # a joint test has no d
            if (row.hemisphere, row.region) not in places:  # several plainly named populations
                continue
            place, is_found = places[row.hemisphere, row.region], row.q < LEVEL
            if row.kind == "region":
                colour[place], sizes[place] = 2 + is_found * np.sign(row.d), abs(row.d)
            elif is_found:
                edges[place, places[row.hemisphere, row.other_region]] = row.d
        files |= _network(contents, name, contents.regions, colour, sizes, edges + edges.T)
    return files


def nilearn(contents: Contents) -> Files:
    """Rows are in the template's order."""
    return {
        f"{contents.file_names[each.summary.population]}.coordinates.csv": table_bytes(
            pd.DataFrame(
                _centres(contents, _regions_of(each)), columns=list("xyz"), index=each.summary.regions
            ).reset_index(names="region")
        )
        for each in contents.populations
    }


def enigma(contents: Contents) -> Files:
    """All 68 of Desikan's regions, left before right. What the study lacks is empty."""
    if not any(map(_enigma_name, contents.regions)):
        raise SettingsError("The ENIGMA Toolbox needs Desikan's regions, each with its hemisphere.")
    files, file_names = {}, slugs(contents.groups)
    for group, members in contents.groups.items():
        whole = pd.DataFrame(np.nan, ENIGMA_ORDER, ENIGMA_ORDER)
        for each in members:
            names = np.array(list(map(_enigma_name, _regions_of(each))))
            known = names != ""
            whole.loc[names[known], names[known]] = each.template[np.ix_(known, known)]
        files[f"{file_names[group] if len(file_names) > 1 or group else 'template'}.enigma.csv"] = table_bytes(
            whole.reset_index(names="Structure")
        )
    for name, rows in _contrasts(contents):
        if len(rows := rows[rows["kind"] == "region"]):
            rows.index = list(map(_enigma_name, zip(rows["hemisphere"], rows["region"], strict=True)))
            ordered = rows.loc[rows.index != "", _STATISTICS].reindex(ENIGMA_ORDER)
            files[f"{name}.enigma.csv"] = table_bytes(ordered.reset_index(names="Structure"))
    return files


def matlab(contents: Contents) -> Files:
    populations = [
        {
            "name": each.summary.population,
            "regions": _cells(each.summary.regions),
            "template": each.template,
            "direct": each.direct,
            "view_means": np.empty(0) if each.view_means is None else np.moveaxis(each.view_means, 0, -1),
            "coordinates": _centres(contents, _regions_of(each)) if contents.parcellation else np.empty(0),
        }
        for each in contents.populations
    ]
    fields = [(name, object) for name in populations[0]]
    variables: dict[str, object] = {
        "format_version": FORMAT,
        "populations": np.array([tuple(each.values()) for each in populations], fields),
        "views": _cells(contents.summary.views),
        "divisors": np.array(contents.summary.divisors),
        "cautions": _cells([*contents.cautions, str(contents.publishing)]),
    }
    if (table := contents.contrast) is not None:
        variables["contrast"] = {
            name: column.to_numpy() if column.dtype.kind in "fi" else _cells(list(column))
            for name, column in table.items()
        }
    content = io.BytesIO()
    savemat(content, variables, oned_as="column", do_compression=True)
    return {"study.mat": content.getvalue()}


def norms(contents: Contents) -> Files:
    """Centiles by age, for each level of the first category, and the templates at several ages."""
    if not contents.norms:
        raise SettingsError("The study has no norms. Run one with --norms.")
    from .norms_report import centiles_by_level, templates_by_age  # matplotlib is slow to import

    files = {"norms.centiles.csv": table_bytes(centiles_by_level(contents.norms))}
    for saved, ages, templates in templates_by_age(contents):
        for age, template in zip(ages, templates, strict=True):
            table = pd.DataFrame(template, saved.summary.regions, saved.summary.regions).reset_index(names="region")
            files[f"{slug(saved.summary.population)}.age-{age:g}.csv"] = table_bytes(table)
    return files


EXPORTS: dict[str, Callable[[Contents], Files]] = {
    each.__name__: each for each in (brainnet, matlab, enigma, nilearn, norms)
}


def _regions_of(population: Saved) -> list[Region]:
    return [(population.summary.hemisphere, name) for name in population.summary.regions]


def _contrasts(contents: Contents) -> Iterator[tuple[str, pd.DataFrame]]:
    """The regions and edges of each contrast and view, with the start of their files' names."""
    if contents.contrast is not None:
        names, views = slugs(contents.contrast["contrast"].unique()), slugs(contents.summary.views)
        on_cortex = contents.contrast[contents.contrast["kind"].isin(["region", "edge"])]
        for (name, view), rows in on_cortex.groupby(["contrast", "view"], sort=False):
            yield f"contrast.{names[name]}.{views[view]}", rows


def _centres(contents: Contents, regions: Sequence[Region]) -> np.ndarray:
    """[regions, 3], and NaN for a region that the annotation lacks."""
    if contents.parcellation is None:
        raise SettingsError("The regions' places are unknown. Give them with --annot lh.ATLAS.annot rh.ATLAS.annot.")
    centres = (contents.parcellation.centre(*region) for region in regions)
    return np.array([np.full(3, np.nan) if centre is None else centre for centre in centres], float).round(2)


def _network(
    contents: Contents, name: str, regions: Sequence[Region], colours: np.ndarray, sizes: np.ndarray, edges: np.ndarray
) -> Files:
    """BrainNet Viewer's pair of files. It splits at blanks and reads ASCII, and cannot show a node without a place."""
    nodes = np.column_stack([_centres(contents, regions), colours, sizes])
    shown = np.flatnonzero(np.isfinite(nodes[:, 0]))
    labels = [slug(region_label(*region)).encode("ascii", "replace").decode() for region in regions]
    matrix = io.BytesIO()
    np.savetxt(matrix, edges[np.ix_(shown, shown)], "%.8g", "\t")
    lines = ("\t".join([*(f"{value:.8g}" for value in nodes[place]), labels[place]]) + "\n" for place in shown)
    return {f"{name}.node": "".join(lines).encode(), f"{name}.edge": matrix.getvalue()}


def _enigma_name(region: Region) -> str:
    side, name = split_hemisphere(region[1])
    label = f"{(side or region[0])[:1].upper()}_{known_region(name)}"
    return label if label in ENIGMA_ORDER else ""


def _cells(texts: Sequence[str]) -> np.ndarray:
    """A cell array, since MATLAB would pad a matrix of characters."""
    return np.array(texts, object)
