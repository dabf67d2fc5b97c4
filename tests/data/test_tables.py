import numpy as np
import pandas as pd
import pytest
from helpers import table_of

from fedcbt_secure import read, synthetic_hospitals
from fedcbt_secure.data.columns import parse_column
from fedcbt_secure.errors import DataError

(SUBJECTS,) = synthetic_hospitals(1, 12, views=2)
TABLE = table_of(SUBJECTS).round({column: 0 if "area" in column else 3 for column in table_of(SUBJECTS)})
VALUES = TABLE.iloc[:, 1:].to_numpy().reshape(12, 2, 34)
CSV = TABLE.to_csv(index=False)
AREA = TABLE.filter(regex="subject|_area")


def read_text(tmp_path, text, name="table.csv", **options):
    (tmp_path / name).write_bytes(text.encode())
    return read(tmp_path / name, **options)


def grouped(table, mark):
    return table.map(lambda cell: f"{cell:,.0f}".replace(",", mark) if isinstance(cell, float) and cell > 50 else cell)


FORMS = {
    "semicolons, BOM and CR": "\ufeff" + TABLE.to_csv(sep=";", index=False, lineterminator="\r"),
    "decimal commas": TABLE.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": TABLE.to_csv(decimal=",", index=False),
    "thousands separators": grouped(TABLE, ",").to_csv(index=False),
    "spaces": TABLE.to_string(index=False),
    "pandas index": TABLE.to_csv(),
    "R row names": TABLE.set_index("subject").to_csv(sep=" ", index_label=False),
    "title, blank rows and a total": f"sep=,\nExport,,\n\n{CSV},,,\nMean{',1' * 68}\nSource: a scanner\n",
    "units under the header": CSV.replace("\n", f"\n{',mm' * 68}\n", 1),
    "two tables joined end to end": TABLE[:5].to_csv(index=False) + TABLE[5:].to_csv(index=False),
    "reversed columns": TABLE.iloc[:, ::-1].to_csv(index=False),
    "other spellings": CSV.replace("lh_", "L_")
    .replace("_thickness", "_ThickAvg")
    .replace("_area", "_surfavg")
    .replace("entorhinal", "entorhil"),
    "bookkeeping": pd.concat(
        [
            TABLE,
            pd.DataFrame(
                7,
                TABLE.index,
                [
                    "eTIV",
                    "eTIV",
                    "lh_MeanThickness_thickness",
                    "lh_unknown_area",
                    "Left-Putamen_Volume_mm3",
                    "lh_hand_area",
                    "Age",
                ],
            ),
        ],
        axis=1,
    ).to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_read_like_the_clean_one(tmp_path, form):
    subjects = read_text(tmp_path, FORMS[form]).subjects
    assert (subjects.ids, subjects.regions, subjects.views, subjects.atlas) == (
        SUBJECTS.ids,
        SUBJECTS.regions,
        SUBJECTS.views,
        "desikan",
    )
    np.testing.assert_allclose(subjects.values, VALUES)


def test_files_and_sheets_join_on_the_id_in_any_order(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        TABLE.filter(regex="subject|thick").to_excel(book, sheet_name="one", index=False, startrow=2)
        pd.DataFrame({"note": ["hello"]}).to_excel(book, sheet_name="two")
    AREA[:0:-1].rename(columns={"subject": "lh.aparc.area"}).to_csv(tmp_path / "area.tsv", sep="\t", index=False)
    dataset = read(tmp_path)
    np.testing.assert_allclose(dataset.subjects.values, VALUES[:0:-1])
    assert dataset.findings.left_out == {"lh: no area": [SUBJECTS.ids[0]]}


def test_a_dot_in_an_area_is_read_rightly_or_asked_about(tmp_path):
    np.testing.assert_allclose(
        read_text(tmp_path, grouped(AREA, ".").to_csv(sep=";", index=False)).subjects.values, VALUES[:, 1:]
    )
    large = grouped(AREA.loc[:, [True, *(VALUES[:, 1].min(axis=0) > 1000)]], ".").to_csv(sep=";", index=False)
    with pytest.raises(DataError, match="--decimal"):
        read_text(tmp_path, large)
    assert read_text(tmp_path, large, decimal=",").subjects.values.min() > 1000


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lh_G&S_cingul-Ant_thickness", ("lh", "G_and_S_cingul-Ant", "thickness")),
        ("R_G-and-S_cingul.Ant_GrayVol", ("rh", "G_and_S_cingul-Ant", "volume")),
        ("ctx-rh-cuneus_SurfArea (mm2)", ("rh", "cuneus", "area")),
        ("thickness_cuneus_left", ("lh", "cuneus", "thickness")),
        ("lh_cuneus_lgi", ("lh", "cuneus", "lgi")),
        ("lh_cuneus_12_thicknessstd", ("lh", "cuneus_12", "thicknessstd")),
        ("lh_7Networks_LH_Vis_1_area", ("lh", "7Networks_LH_Vis_1", "area")),
        *(
            (name, None)
            for name in (
                "lh_WhiteSurfArea_area",
                "LThickness",
                "L_hippo_volume",
                "lh_Medial_wall_area",
                "BrainSegVolNotVent",
                "brain_volume",
            )
        ),
    ],
)
def test_column_names(name, expected):
    assert parse_column(name) == expected


def test_an_unknown_atlas_is_ordered_naturally(tmp_path):
    subjects = read_text(
        tmp_path, "id,lh_p_10_area,lh_p_2_area,lh_p_1_area,lh_WhiteSurfArea_area\na,30,20,10,99\n"
    ).subjects
    assert (subjects.regions, subjects.values.tolist(), subjects.atlas) == (
        ("p_1", "p_2", "p_10"),
        [[[10, 20, 30]]],
        "custom",
    )


def test_a_view_without_an_edge_leaves_its_subject_out_but_zero_curvature_is_a_value(tmp_path):
    rows = ["a,0,2,1,1", "b,NA,2,1,1", "c,,2,1,1", "d,-999,2,1,1", "e,#DIV/0!,2,1,1", "f,3,2,0,1"]
    dataset = read_text(
        tmp_path, "\n".join(["id,lh_cuneus_thickness,lh_insula_thickness,lh_cuneus_curvind,lh_insula_curvind", *rows])
    )
    assert dataset.subjects.ids == ("f",) and dataset.subjects.values[0, 1, 0] == 0
    assert dataset.findings.left_out == {"lh: too much is missing: cuneus": list("abcde")}


def test_gross_outliers_are_flagged_and_kept(tmp_path):
    table = table_of(synthetic_hospitals(1, 40, views=1)[0])
    table.loc[3, "lh_cuneus_thickness"] *= 10
    dataset = read_text(tmp_path, table.to_csv(index=False))
    assert len(dataset.subjects) == 40 and dataset.findings.outliers == ["synthetic-0-0-3 (lh cuneus thickness)"]


@pytest.mark.parametrize(("rule", "expected"), [("first", [1, 5]), ("last", [3, 5]), ("mean", [2, 5]), ("drop", [5])])
def test_repeated_people_are_refused_until_a_rule_is_chosen(tmp_path, rule, expected):
    text = "id,lh_cuneus_thickness,lh_insula_thickness\nsub-01_ses-1,1,2\nsub-02,5,2\nsub-01_ses-2,3,2\n"
    with pytest.raises(DataError, match="--repeated"):
        read_text(tmp_path, text)
    assert read_text(tmp_path, text, repeated=rule).subjects.values[:, 0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CSV.replace(f"{VALUES[0, 0, 0]}", "about 2", 1), "'about 2' in row 1"),
        (CSV + f"extra{',1' * 70}\n", "more values than the header"),
        (TABLE.to_string(index=False) + f"\nshort{' 1' * 67}\n", "fewer values"),
        (TABLE.assign(**dict.fromkeys(AREA.columns[1:], 0)).to_csv(index=False), "area is missing or zero.*--views"),
        (TABLE.assign(L_cuneus_surfavg=5).to_csv(index=False), "two different columns"),
        (TABLE.assign(subject="").to_csv(index=False), "no subject id"),
        ("id," + ",".join(f"lh_p{n}_area" for n in range(1025)) + "\na" + ",1" * 1025, "1,025 regions"),
        ("", "No regional measures"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_is_named(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        read_text(tmp_path, text)


def test_two_atlases_in_one_folder_need_a_choice(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    table_of(synthetic_hospitals(1, 12, regions=31, views=2)[0]).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(DataError, match="different atlases"):
        read(tmp_path)
    assert len(read(tmp_path, atlas="dkt").subjects.regions) == 31
