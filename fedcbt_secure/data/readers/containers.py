"""The variables in .npy, .npz, .mat, GIFTI and CIFTI files. Sizes are checked first, and nothing is unpickled."""

import warnings
import zipfile
from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...files import check_format
from ...text import printable
from ..arrays import FORMAT, LABELS
from ..subjects import MAX_EDGE_VALUES, check_limits
from .formats import damage_reported, suffix_of

# Numbers, text, or None for what cannot be loaded.
Variable = np.ndarray | list[str] | None

_MOST_BYTES = 32 * MAX_EDGE_VALUES
_MOST_LABEL_BYTES = 2**26


def read_variables(path: Path) -> dict[str, Variable]:
    """By name; a struct's fields are STRUCT.FIELD."""
    suffix = suffix_of(path)
    mend = "Save it again, with plain numeric arrays and names as strings; Python objects are never loaded."
    with damage_reported(path, mend), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if suffix == ".mat":
            content = _mat(path)
        elif suffix.endswith((".gii", ".nii")):
            content = _image(path)
        else:
            content = _npz(path) if zipfile.is_zipfile(path) else _npy(path)
        return dict(pair for name, value in content.items() for pair in _flattened(name, value, path))


def _npy(path: Path) -> dict[str, object]:
    values = np.lib.format.open_memmap(path, mode="r")
    if values.offset + values.nbytes != path.stat().st_size:
        raise ValueError
    return {"graphs": values}


def _npz(path: Path) -> dict[str, object]:
    with zipfile.ZipFile(path) as archive:
        headers = {member.filename: _header(archive, member) for member in archive.infolist()}
        if (shape := headers.get("graphs.npy", ((),))[0]) and len(shape) == 4 and shape[1] == shape[2]:
            check_limits(shape[0], shape[1], shape[3], held_as_edges=True)
        content: dict[str, object] = {}
        for member_name, (shape, dtype) in headers.items():
            name = member_name.removesuffix(".npy")
            _check_size(path, name, shape, dtype.itemsize)
            is_other_array = "graphs.npy" in headers and name not in ("graphs", *LABELS) and len(shape) > 1
            content[name] = None
            if not (dtype.hasobject or is_other_array):
                with archive.open(member_name) as file:
                    content[name] = np.lib.format.read_array(file, allow_pickle=False)
                    if file.read(1):  # the checksum is compared only at the end
                        raise ValueError
    if isinstance(version := content.get("format"), np.ndarray):
        check_format(path, version.tolist(), FORMAT)
        if "graphs" not in content:
            raise ValueError
    return content


def _header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[tuple[int, ...], np.dtype]:
    readers = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
    with archive.open(member) as file:
        shape, _, dtype = readers[min(2, np.lib.format.read_magic(file)[0])](file)
    return shape, dtype


def _mat(path: Path) -> dict[str, object]:
    import pymatreader  # slow to import

    shapes = {name: shape for name, shape, _ in pymatreader.whosmat(path)}
    for name, shape in shapes.items():
        _check_size(path, name, shape, 8)
    content = {name: value for name, value in pymatreader.read_mat(path).items() if not name.startswith("__")}
    # The library drops axes of length one, which would turn one subject's views into subjects.
    return {
        name: value.reshape(shapes[name]) if isinstance(value, np.ndarray) and len(shapes[name]) == 4 else value
        for name, value in content.items()
    }


def _image(path: Path) -> dict[str, object]:
    import nibabel  # slow to import

    image = nibabel.load(path)
    if path.suffix.lower() == ".gii":
        return {"graphs": np.squeeze(np.array([array.data for array in image.darrays]))}
    _check_size(path, "graphs", image.shape, 8)
    if suffix_of(path) == ".ptseries.nii":
        return {"graphs": np.array(image.dataobj), "regions": image.header.get_axis(1).name}
    rows, columns = (list(map(str, image.header.get_axis(axis).name)) for axis in (0, 1))
    return {"graphs": np.array(image.dataobj), "names": rows, "names2": columns}


def _check_size(path: Path, name: str, shape: tuple[int, ...], item_bytes: int) -> None:
    most = _MOST_LABEL_BYTES if name in (*LABELS, "format") else _MOST_BYTES
    if item_bytes * prod(map(int, shape)) > most:
        raise DataError(f"'{printable(name)}' in {path} has shape {shape}; the limit is {most:,} bytes. Use a part.")


def _flattened(name: str, value: object, path: Path) -> Iterator[tuple[str, Variable]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {field: [item[field] for item in value] for field in value[0]}
    if isinstance(value, dict):
        for field in sorted(value):
            yield from _flattened(f"{name}.{field}", value[field], path)
    elif isinstance(value, list):
        yield name, _cells(name, [dict(_flattened(name, item, path)).get(name) for item in value], path)
    elif hasattr(value, "toarray") and hasattr(value, "shape"):
        _check_size(path, name, value.shape, 2**10)
        yield name, value.toarray()
    else:
        array = np.asarray(value)
        # DSI Studio keeps text as bytes, a name on each line.
        if array.dtype == np.uint8 and array.ndim == 1 and name in ("name", "atlas"):
            yield name, array.tobytes().decode(errors="replace").strip("\0\r\n").splitlines()
        elif array.dtype.kind in "US":
            items = (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).ravel().tolist()
            yield name, [line.strip() for line in (items[0].splitlines() if len(items) == 1 else items)]
        else:
            yield name, array if array.dtype.kind in "fiubc" else None


def _cells(name: str, items: list[Variable], path: Path) -> Variable:
    """A cell array, or one field of a struct array, as one variable."""
    texts = [item for item in items if isinstance(item, list)]
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if texts and len(texts) + sum(not array.size for array in arrays) == len(items):
        if max(map(len, texts)) <= 1:
            return ["".join(item) if isinstance(item, list) else "" for item in items]
        return texts[0] if all(each == texts[0] for each in texts) else None
    if len(arrays) < len(items) or not arrays:
        return None
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    if all(array.ndim == 2 and array.shape[0] == array.shape[1] for array in arrays if array.size):
        raise DataError(f"The matrices in '{printable(name)}' of {path} differ in size. Save those of one atlas.")
    return None
