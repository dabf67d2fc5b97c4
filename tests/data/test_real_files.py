"""Every public sample, against a reading that shares no code with the product."""

import csv
import re

import numpy as np
import pytest
from helpers import DKT, PHENOTYPES, SHARED, needs_real_data
from scipy import io

from fedcbt_secure import read
from fedcbt_secure.errors import DataError

pytestmark = needs_real_data

SPELLINGS = {
    "thickness": ("thickness", "ThickAvg", "thickavg"),
    "area": ("area", "SurfArea", "surfavg"),
    "volume": ("volume", "GrayVol"),
    "thicknessstd": ("ThickStd",),
    "meancurv": ("MeanCurv",),
    "gauscurv": ("GausCurv",),
    "foldind": ("FoldInd",),
    "curvind": ("CurvInd",),
}


def rows_of(path):
    text = path.read_text(encoding="utf-8-sig")
    header, *rows = csv.reader(text.splitlines(), delimiter=re.search("[;,\t]", text)[0])
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


@pytest.mark.parametrize(
    ("folder", "shapes"),
    [
        ("abide/dkt_6measures", {"lh": (915, 6, 31), "rh": (915, 6, 31)}),
        ("abide/fs6_desikan", {"lh": (1035, 3, 34), "rh": (1035, 3, 34)}),
        ("abide/fs6_destrieux", {"lh": (1035, 3, 74), "rh": (1035, 3, 74)}),
        ("formats/enigma_toolbox", {"lh": (20, 2, 34), "rh": (20, 2, 34)}),
        ("formats/aparcstats2table_tab", {"rh": (1, 1, 34)}),
    ],
)
def test_tables(folder, shapes):
    dataset, cells = read(SHARED / folder), {}
    for path in (SHARED / folder).iterdir():
        for subject, row in rows_of(path).items():
            cells.setdefault(subject, {}).update(row)
    assert {side: each.values.shape for side, each in dataset.hemispheres.items()} == shapes
    for side, subjects in dataset.hemispheres.items():
        for v, r in np.ndindex(subjects.values.shape[1:]):
            names = {
                f"{p}_{subjects.regions[r]}_{m}" for p in (side, side[0].upper()) for m in SPELLINGS[subjects.views[v]]
            }
            (column,) = names & cells[subjects.ids[0]].keys()
            expected = np.array([float(cells[each][column]) for each in subjects.ids])
            if subjects.views[v] in ("thickness", "area", "volume"):
                expected[expected == 0] = np.nan
            np.testing.assert_allclose(subjects.values[:, v, r], expected, rtol=1e-12)


@pytest.mark.parametrize("path", sorted(SHARED.glob("formats/*/stats/*.stats")), ids=lambda path: path.name)
def test_stats_files(path):
    lines = path.read_text().splitlines()
    header = next(line for line in lines if "ColHeaders" in line).split()[2:]
    rows = {line.split()[0].replace("&", "_and_"): line.split() for line in lines if not line.startswith("#")}
    dataset = read(path.parent.parent, hemisphere=path.name[:2], atlas=path.name[3:-6])
    subjects = dataset.subjects
    expected = [
        [float(rows[region][header.index(SPELLINGS[view][:2][-1])]) for region in subjects.regions]
        for view in subjects.views
    ]
    assert subjects.values[0].tolist() == expected == read(path).subjects.values[0].tolist() and len(
        subjects.regions
    ) == len(rows)
    assert [version[:3].replace(".", "") for version in dataset.findings.freesurfer_versions] == [path.parts[-3][2:4]]


@pytest.mark.parametrize(("data", "count"), [(DKT, 915), (SHARED / "abide" / "fs6_desikan", 1035)])
def test_abide_phenotypes(data, count):
    dataset = read(data, phenotypes=PHENOTYPES, hemisphere="lh")
    by_number = {int(row["SUB_ID"]): row["DX_GROUP"] for row in rows_of(PHENOTYPES).values()}
    assert dataset.column("DX_GROUP") == {subject: by_number[int(subject[-7:])] for subject in dataset.ids}
    assert f"{count:,} of {count:,} subjects matched" in dataset.findings.notes[0]


def test_other_phenotypes(tmp_path):
    participants = SHARED / "formats" / "bids_ds000030" / "participants.tsv"
    with pytest.raises(DataError, match="phenotype table"):
        read(participants)
    rows = rows_of(participants)
    (tmp_path / "data.csv").write_text(
        "id,lh_cuneus_area,lh_insula_area\n" + "".join(f"{each[4:]},1,2\n" for each in rows)
    )
    dataset = read(tmp_path / "data.csv", phenotypes=participants)
    assert dataset.column("diagnosis") == {each[4:]: row["diagnosis"] for each, row in rows.items()}
    assert len(dataset.column("bht")) == sum(row["bht"] != "n/a" for row in rows.values())
    assert len(read(SHARED / "formats" / "enigma_toolbox", select={"Dx": ["1"]}).ids) == 10


def test_tractography_matrices():
    folder = SHARED / "formats" / "mat_NAP_001"
    with pytest.raises(DataError, match="asymmetric"):
        read(folder)
    graphs = read(folder, symmetrise="mean").subjects.graphs()
    for view, path in enumerate(sorted(folder.iterdir())):
        (matrix,) = (value.astype(float) for name, value in io.loadmat(path).items() if not name.startswith("__"))
        np.testing.assert_allclose(graphs[0, ..., view], (matrix + matrix.T) / 2 * (1 - np.eye(94)), rtol=1e-6)
