"""Writing subjects as one .npz of graphs and their labels."""

import zipfile
from pathlib import Path

import numpy as np

from ..files import atomic_file
from .subjects import Subjects

FORMAT = 1
LABELS = ("subjects", "regions", "views", "atlas", "hemisphere")


def write_graphs(path: Path, subjects: Subjects, hemisphere: str) -> None:
    """An .npz that `read` reads back. The graphs are streamed, because they can outgrow memory."""
    shape = len(subjects), len(subjects.regions), len(subjects.regions), len(subjects.views)
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    labels = zip(LABELS, (subjects.ids, subjects.regions, subjects.views, subjects.atlas, hemisphere), strict=True)
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        # Each member has a checksum, but the list of members has none. Damage can hide the end of that list, so
        # the format, which says what must follow, comes first, and the graphs last.
        for name, content in (("format", FORMAT), *labels):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.array(content), allow_pickle=False)
        with archive.open("graphs.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for rows in subjects.batches():
                member.write(np.ascontiguousarray(subjects.graphs(rows)).data)
