"""Array files: .npy, .npz and .mat. Shapes are checked before anything is loaded, and nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np

from ..errors import DataError
from ..files import atomic_file, check_format
from ..text import listing
from .subjects import MAX_EDGE_VALUES, Subjects, check_limits

FORMAT = 1
SUFFIXES = (".npy", ".npz", ".mat")
_LABELS = ("subjects", "regions", "views", "atlas", "hemisphere")
_MOST_LABEL_BYTES = 2**26


@dataclass(frozen=True, eq=False)
class ArrayFile:
    """Networks with two to four axes, and whatever labels came with them."""

    path: Path
    values: np.ndarray
    labels: dict[str, list[str]] = field(default_factory=dict)


def read_array(path: Path) -> ArrayFile:
    with _translated(path):
        if path.suffix.lower() == ".mat":
            return _read_mat(path)
        if not zipfile.is_zipfile(path):
            values = np.load(path, mmap_mode="r", allow_pickle=False)
            _networks_among(path, {"graphs": values.shape})
            return ArrayFile(path, values)
        return _read_npz(path)


def write_graphs(path: Path, subjects: Subjects, hemisphere: str) -> None:
    """An .npz that `read_array` reads back. The graphs are streamed, because they can outgrow memory."""
    size = len(subjects.regions)
    header = {
        "descr": "<f4",
        "fortran_order": False,
        "shape": (len(subjects), size, size, len(subjects.views)),
    }
    labels = zip(_LABELS, (subjects.ids, subjects.regions, subjects.views, subjects.atlas, hemisphere), strict=True)
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open("graphs.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for rows in subjects.batches():
                member.write(np.ascontiguousarray(subjects.graphs(rows)).data)
        for name, content in (*labels, ("format", FORMAT)):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.array(content), allow_pickle=False)


def _read_npz(path: Path) -> ArrayFile:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                is_first_version = np.lib.format.read_magic(file) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
                shape, _, dtype = read(file)
            name = member.filename.removesuffix(".npy")
            if dtype.itemsize * prod(shape) > (
                _MOST_LABEL_BYTES if name in (*_LABELS, "format") else 32 * MAX_EDGE_VALUES
            ):
                raise DataError(f"The array '{name}' in {path} is too large: {shape}. Use a part of it.")
            shapes[name] = shape
    chosen = _networks_among(path, shapes)
    with np.load(path, allow_pickle=False) as content:
        if "format" in shapes:
            check_format(path, content["format"].tolist(), FORMAT)
        return ArrayFile(path, content[chosen], {name: _texts(content[name]) for name in _LABELS if name in shapes})


def _read_mat(path: Path) -> ArrayFile:
    from scipy import io, sparse  # slow to import

    try:
        variables = io.whosmat(path)
    except NotImplementedError:
        raise DataError(f"{path} is a MATLAB 7.3 file. Save it again with save(..., '-v7').") from None
    except io.matlab.MatReadError:
        raise ValueError from None
    numeric = {name: shape for name, shape, kind in variables if kind not in ("char", "cell", "struct")}
    chosen = _networks_among(path, numeric)
    names = {"labels": "regions"} | {name: name for name in _LABELS}
    content = io.loadmat(path, variable_names=[chosen, *names])
    values = content[chosen].toarray() if sparse.issparse(content[chosen]) else content[chosen]
    return ArrayFile(path, values, {label: _texts(content[name]) for name, label in names.items() if name in content})


def _networks_among(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """The name of the one array that holds networks, once its size is known to be within limits."""
    square = [name for name, shape in shapes.items() if 2 <= len(shape) <= 4 and _regions_in(shape) > 1]
    if "graphs" not in square and len(square) != 1:
        found = listing(str(shape) if len(shapes) == 1 else f"{name} {shape}" for name, shape in shapes.items())
        raise DataError(
            f"{path} should hold one array of shape [subjects, regions, regions, views] or [regions, regions], but "
            f"it holds {found or 'none'}. Save the networks in that shape, alone or under the name 'graphs'."
        )
    chosen = "graphs" if "graphs" in square else square[0]
    shape = shapes[chosen]
    regions = _regions_in(shape)
    views = shape[3] if len(shape) == 4 else 1
    check_limits(prod(shape) // regions**2 // max(1, views), regions, views, held_as_edges=True)
    return chosen


def _regions_in(shape: tuple[int, ...]) -> int:
    neighbours = {2: [(0, 1)], 3: [(1, 2), (0, 1)], 4: [(1, 2)]}[len(shape)]
    return next((shape[first] for first, second in neighbours if shape[first] == shape[second]), 0)


def _texts(array: np.ndarray) -> list[str]:
    items = ["".join(map(str, np.ravel(item))) if array.dtype == object else item for item in array.ravel().tolist()]
    return [(item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip() for item in items]


@contextmanager
def _translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, IndexError, TypeError, zipfile.BadZipFile, zlib.error):
        raise DataError(
            f"{path} is damaged, or holds Python objects, which are never loaded. "
            "Save plain numeric arrays, and names as arrays of strings."
        ) from None
