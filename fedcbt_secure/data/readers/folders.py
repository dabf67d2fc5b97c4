"""Which files of a folder to read. Every other one is named in the findings."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..options import Findings, ReadOptions
from ..regions import chosen_atlas, is_atlas
from . import bids, formats
from .file_names import named_by_layout
from .scan_files import is_scan_file

_DEEPEST = 8
# With one file of each set, a folder is this tool's output from before it wrote the mark .fedcbt.
_SUMMARIES, _PRODUCTS = {"summary.json", "evaluation.json", "comparison.json"}, {"template.npy", "report.html"}


def files_by_depth(folder: Path, subject_folders: Sequence[Path], findings: Findings) -> dict[int, list[Path]]:
    """The visible files, shallowest first. All of a BIDS subject's files count as lying where its folder does."""
    levels = defaultdict(list)
    for path, parts in _walk(folder, set(subject_folders), findings):
        depth = next((depth for depth, part in enumerate(parts) if part.startswith("sub-")), len(parts) - 1)
        levels[depth].append((parts, path))
    return {depth: [path for _, path in sorted(levels[depth])] for depth in sorted(levels)}


def _walk(folder: Path, closed: set[Path], findings: Findings) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Each file, with the parts of its path below the folder."""

    def note(fault: OSError) -> None:
        findings.pass_over(fault.filename, f"cannot be opened: {fault.strerror}")

    for parent, children, names in os.walk(folder, onerror=note, followlinks=True):
        here = Path(parent)
        parts = here.relative_to(folder).parts
        if not parts and closed & {here.absolute(), here.resolve()}:
            return
        is_a_loop = here.is_symlink() and here.resolve() in map(Path.resolve, here.absolute().parents)
        is_output = parts and (".fedcbt" in names or (_SUMMARIES & set(names) and _PRODUCTS & set(names)))
        if len(parts) > _DEEPEST or is_a_loop or is_output:
            children.clear()
            findings.pass_over(here, "the output of an earlier run" if is_output else "too deep, or a link that loops")
            continue
        visible = (name for name in children if not name.startswith((".", "__MACOSX")))
        children[:] = [name for name in visible if not (closed and (here / name).absolute() in closed)]
        yield from ((here / name, (*parts, name)) for name in names if not name.startswith((".", "~$")))


def worth_opening(paths: Sequence[Path], options: ReadOptions, findings: Findings) -> list[Path]:
    """Those that their names do not rule out. A tool's output is far too large to open it all."""
    reasons = {
        path: formats.way_out(path) or "not a format that is read"
        for path in paths
        if formats.suffix_of(path) not in formats.READ and not is_scan_file(path)
    }
    stems = {path: path.name[: -len(formats.suffix_of(path))] for path in paths if path not in reasons}
    if options.layout:
        atlases = {path: name.atlas for path in stems if (name := named_by_layout(path, options.layout))}
    else:
        stems = {path: stem for path, stem in stems.items() if stem.startswith("sub-") and path.suffix != ".stats"}
        reasons |= _other_products(stems, wants_time_series="time" in options.axes)
        atlases = {path: bids.atlas_in(stem) for path, stem in stems.items() if path not in reasons}
    if len(found := set(atlases.values()) - {""}) > 1:
        named = {atlas for path, atlas in atlases.items() if any(view in stems[path] for view in options.views)}
        chosen = chosen_atlas(named if len(named) == 1 and not options.atlas else found, options.atlas)
        reasons |= {
            path: f"not in the {chosen} atlas" for path, atlas in atlases.items() if not is_atlas(atlas, chosen)
        }
    for path, reason in reasons.items():
        findings.pass_over(path, reason)
    return [path for path in paths if path not in reasons]


def _other_products(stems: Mapping[Path, str], *, wants_time_series: bool) -> dict[Path, str]:
    """The BIDS files that are not the data, and why."""
    products = [path for path, stem in stems.items() if not bids.SIDE_PRODUCT.search(stem)]
    # Each of these narrows the choice only if it leaves something.
    series = {path for path in products if re.search("time_?series", stems[path], re.IGNORECASE)}
    products = [path for path in products if (path in series) == wants_time_series] or products
    products = [path for path in products if bids.atlas_in(stems[path])] or products
    reasons = dict.fromkeys(sorted(stems.keys() - set(products)), "not a connectome, by its name")
    in_tables = {bids.matrix_named(stems[path]) for path in products if path.suffix == ".tsv"} - {""}
    copies = [path for path in products if path.suffix == ".nii" and bids.matrix_named(stems[path]) in in_tables]
    return reasons | dict.fromkeys(copies, "the same matrix is read from its .tsv")
