"""A missing cell costs that cell."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_real_data

from fedcbt_secure import Subjects, read
from fedcbt_secure.data.arrays import write_graphs
from fedcbt_secure.data.lines import holds_regional_measures
from fedcbt_secure.errors import DataError

MEASURES = 1e4 + np.random.default_rng(0).normal(size=(5, 6, 2))
MEASURES[1, 2, 0] = MEASURES[3, [0, 5], 1] = np.nan
GRAPHS = np.where(np.eye(6)[..., None], 0, np.abs(MEASURES[:, :, None] - MEASURES[:, None]))


@pytest.mark.parametrize("subjects", [Subjects.from_measures(MEASURES), Subjects.from_graphs(GRAPHS)])
def test_only_the_edges_of_a_missing_region_are_missing(subjects):
    later, earlier = np.tril_indices(6, -1)
    np.testing.assert_allclose(subjects.graphs(), GRAPHS, atol=1e-6)
    np.testing.assert_allclose(subjects.edges(), GRAPHS[:, later, earlier].swapaxes(1, 2), atol=1e-6)
    np.testing.assert_allclose(subjects.view_means(), np.nanmean(GRAPHS, axis=(1, 2)), rtol=1e-6)
    np.testing.assert_array_equal(subjects.take([3]).edges()[0], subjects.edges()[3])


@pytest.mark.parametrize(("value", "words"), [(np.inf, "Infinite.* in row 3"), (np.nan, "Nothing but NaN in row 3")])
def test_infinity_and_an_empty_subject_are_refused(value, words):
    for make, values in ((Subjects.from_measures, MEASURES.copy()), (Subjects.from_graphs, GRAPHS.copy())):
        values[2] = value
        with pytest.raises(DataError, match=words):
            make(values)


def test_what_is_missing_follows_from_the_subjects_own_row(tmp_path):
    header = "id," + ",".join(f"lh_{name}_thickness" for name in ("cuneus", "lingual", "precuneus", "insula"))
    rows = {"2,,0,3": [2, np.nan, np.nan, 3], "-1,2,999,3": [np.nan, 2, np.nan, 3], "-0.4,0,-1,1.2": [-0.4, 0, -1, 1.2]}
    for chosen in (*([row] for row in rows), list(rows)):
        (tmp_path / "t.csv").write_text("\n".join([header, *(f"P{n},{row}" for n, row in enumerate(chosen))]))
        dataset = read(tmp_path, missing="thickness=999")
        np.testing.assert_array_equal(dataset.subjects.values[:, 0], [rows[row] for row in chosen])
    assert dataset.findings.missing_cells == {"P0": 2, "P1": 2}


def test_files_that_name_different_regions_are_a_mistake_and_no_gap(tmp_path):
    for name, last in (("a", "insula"), ("b", "insual")):
        header = ",".join(f"lh_{region}_area" for region in ("cuneus", "lingual", last))
        (tmp_path / f"{name}.csv").write_text(f"id,{header}\n{name},1,2,3\n")
    with pytest.raises(DataError, match=r"regions differ: .*a\.csv lacks insual"):
        read(tmp_path)


def test_one_views_regions_may_be_split_over_files(tmp_path):
    (tmp_path / "a.csv").write_text("id,lh_cuneus_area,lh_lingual_area\nP1,1,2\n")
    (tmp_path / "b.csv").write_text("id,lh_precuneus_area,lh_insula_area\nP1,3,4\n")
    assert read(tmp_path).subjects.values.ravel().tolist() == [1, 2, 3, 4]


def test_a_matrix_keeps_its_subject_without_one_parcel_of_many(tmp_path):
    graphs = np.ones((2, 20, 20))
    graphs[1, 4], graphs[1, :, 4] = np.nan, np.nan
    np.savez(tmp_path / "all.npz", graphs=graphs, subjects=["a", "b"])
    assert read(tmp_path).findings.missing_cells == {"b": 19}


def test_a_converted_file_keeps_everyone(tmp_path):
    write_graphs(tmp_path / "all.npz", Subjects.from_measures(MEASURES), "")
    np.testing.assert_allclose(read(tmp_path).subjects.graphs(), GRAPHS, atol=1e-6)


@needs_real_data
@pytest.mark.parametrize("share", [0.02, 0.2])
def test_abide_with_blank_cells_keeps_everyone(tmp_path, share):
    random = np.random.default_rng(0)
    for path in (SHARED / "abide" / "fs6_desikan").iterdir():
        table = pd.read_csv(path, sep=None, engine="python", index_col=0)
        table.mask(random.random(table.shape) < share).to_csv(tmp_path / f"{path.stem}.csv")
    for subjects in read(tmp_path).hemispheres.values():
        assert len(subjects) == 1035 and np.isnan(subjects.values).mean() == pytest.approx(share, abs=0.005)


def test_a_line_is_found_beside_an_empty_view():
    rng = np.random.default_rng(0)
    line, other = Subjects.from_measures(rng.random((1, 9, 2))).graphs(), rng.random((1, 9, 9, 2))
    line[..., 0] = other[..., 0] = np.nan
    found = [holds_regional_measures(Subjects.from_graphs(each, symmetrise="mean")) for each in (line, other)]
    assert found == [True, False]
