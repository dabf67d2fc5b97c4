"""Who is a subject, a visit, a view or a region: read rightly, or refused with the way out."""

import re
import shlex
from itertools import product
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io

from fedcbt_secure import read, synthetic_hospitals
from fedcbt_secure.data.arrays import write_graphs
from fedcbt_secure.data.public_names import check_public_names
from fedcbt_secure.errors import DataError, FedCBTError

PEOPLE = ["P101", "P102", "P103"]
COLUMNS = "lh_cuneus_thickness,lh_insula_thickness"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def matrix(weight, labels=("a", "b", "c")):
    return pd.DataFrame(weight * (1 - np.eye(len(labels))), labels, labels)


def matrices(pattern, *fields):
    """Each file's weight is its number, from 1."""
    for number, values in enumerate(product(*fields), 1):
        write(pattern.format(*values) + ".csv", matrix(number).to_csv())


def weights(subjects):
    return subjects.values[:, 0, 0].tolist()


@pytest.mark.parametrize(
    ("pattern", "visits"),
    [
        ("{}_{}", ["v2", "v10"]),
        ("{}_{}", ["pre", "post"]),
        ("{}_{}", ["2020-12-31", "2021-01-01"]),
        ("{}_{}_fc", ["week0", "week12"]),
        ("{1}/{0}", ["baseline", "followup"]),
        ("sub-{0}/{1}/sub-{0}_{1}_fc", ["ses-2", "ses-10"]),
        ("sub-{}_task-rest_{}_relmat", ["run-1", "run-2"]),
    ],
)
def test_visits_in_names_are_one_person(pattern, visits):
    matrices(pattern, PEOPLE, visits)
    with pytest.raises(DataError, match="--repeated"):
        read(".")
    assert [weights(read(".", repeated=rule).subjects) for rule in ("first", "last")] == [[1, 3, 5], [2, 4, 6]]


@pytest.mark.parametrize(("rule", "expected"), [("first", 1), ("last", 3), ("mean", 2)])
def test_tables_and_tensors_settle_repeats_alike(rule, expected):
    ids = ["sub-01_ses-2", "sub-01_ses-1"]
    write("t.csv", f"id,age,{COLUMNS}\n{ids[0]},31,4,1\n{ids[1]},30,2,1\n")
    np.savez("t.npz", graphs=np.array([matrix(3), matrix(1)]), subjects=ids)
    table = read("t.csv", repeated=rule)
    assert table.subjects.edges().item() == weights(read("t.npz", repeated=rule).subjects)[0] == expected
    assert list(table.column("age").values()) == [{"first": "30", "last": "31", "mean": "30.5"}[rule]]
    assert table.ids == read("t.npz", repeated=rule).ids == [{"first": ids[1], "last": ids[0], "mean": "sub-01"}[rule]]


def test_views_come_from_one_session():
    for name, weight in (("ses-1_fc", 1), ("ses-2_fc", 2), ("ses-2_sc", 3)):
        write(f"sub-01_{name}.csv", matrix(weight).to_csv())
    assert read(".").subjects.values[0, :, 0].tolist() == [2, 3]


@pytest.mark.parametrize(
    "header", ["scan_id,subject_id", "ImageID,PTID", "lh.aparc.thickness,Patient_Nr", "site,StudyID", "site,Proband"]
)
def test_the_column_that_names_the_person_counts(header):
    first = "aaaa" if "site" in header else "wxyz"
    write("t.csv", f"{header},{COLUMNS}\n" + "".join(f"{a},{b},{b},1\n" for a, b in zip(first, "5566", strict=True)))
    with pytest.raises(DataError, match="more than once: 5, 6"):
        read(".")


def test_people_who_are_numbered_alike_at_two_sites_are_all_kept():
    write("t.csv", f"SITE,id,{COLUMNS}\na,1,2,1\nb,1,3,1\n")
    with pytest.raises(DataError, match=r"--id-column SITE\+ID"):
        read(".")
    assert read(".", id_column="SITE+id").ids == ["a_1", "b_1"]
    write("t.csv", f"id,{COLUMNS}\nSUB_01,2,1\nsubject_1,3,1\n")
    assert read(".").ids == ["SUB_01", "subject_1"]


def test_freesurfers_longitudinal_stream_counts_each_person_once():
    for thickness, name in enumerate(["anna", "x1", "x2", "x1.long.anna", "x2.long.anna"], 2):
        write(f"{name}/stats/lh.aparc.stats", f"# ColHeaders StructName ThickAvg\ncuneus {thickness}\ninsula 1\n")
    with pytest.raises(DataError, match="--repeated"):
        read(".")
    assert [weights(read(".", repeated=rule).subjects) for rule in ("first", "last")] == [[5], [6]]


@pytest.mark.parametrize(
    ("pattern", "second", "shapes"),
    [
        ("{1}/{0}", ["foo", "bar"], [(3, 2), (3, 1), (6, 1)]),
        ("{1}/sub-{0}/dwi/sub-{0}_x", ["foo", "bar"], [(3, 2), (3, 1), (6, 1)]),
        ("{1}_{0}", ["foo", "bar"], [(3, 2), (3, 1), (6, 1)]),
        ("{0}_{1}", ["1", "2"], [(3, 2), (3, 1), (6, 1)]),
    ],
)
def test_each_layout_that_an_error_prints_gives_its_reading(pattern, second, shapes):
    matrices(pattern, PEOPLE, second)
    with pytest.raises(DataError, match="more than one way") as refusal:
        read(".")
    layouts = [shlex.split(quoted)[0] for quoted in re.findall(r"--layout ('.*?')", str(refusal.value))]
    found = [read(".", layout=layout, repeated="first").subjects for layout in layouts]
    assert [(len(each), len(each.views)) for each in found] == shapes


@pytest.mark.parametrize(
    ("pattern", "fields", "ids"),
    [
        ("{}_{}", [["HC", "PX"], ["01"]], ("HC_01", "PX_01")),
        ("{}/{}", [["controls", "patients"], ["01"]], ("controls_01", "patients_01")),
        ("{}_rois_cc200", [["NYU_0050952", "UM_1_0050272"]], ("NYU_0050952_rois_cc200", "UM_1_0050272_rois_cc200")),
        ("{}_rest_{}", [PEOPLE[:2], ["fc", "sc"]], ("P101_rest", "P102_rest")),
        ("{}/fc", [["S01_001", "S01_002", "S02_001"]], ("S01_001", "S01_002", "S02_001")),
        ("scan0{}", ["12"], ("scan01", "scan02")),
        ("{}", [["P101", "P102", "group_mean"]], ("P101", "P102")),
        ("{}", [["TLE_left/P101", "TLE_right/P102"]], ("P101", "P102")),
    ],
)
def test_ids_from_names(pattern, fields, ids):
    matrices(pattern, *fields)
    assert read(".").subjects.ids == ids


def test_a_file_that_repeats_its_folders_id_names_its_view():
    matrices("{0}/{0}_fc", PEOPLE)
    assert (read(".").ids, read(".").subjects.views) == (PEOPLE, ("fc",))


def test_stacks_are_groups_or_people_or_asked_about():
    def stacks(*names):
        for name in names:
            io.savemat(f"{name}.mat", {"all": np.dstack([matrix(1), matrix(2)])})
        return [f"{name}.mat" for name in names]

    assert read(*stacks("controls", "patients")).subjects.values.shape[:2] == (4, 1)
    assert read(*stacks("P101", "P102", "P103")).subjects.values.shape[:2] == (3, 2)
    with pytest.raises(DataError, match=r"\{site\}.mat.*\{view\}.mat.*\{subject\}.mat"):
        read(*stacks("north", "south"))


@pytest.mark.parametrize(
    "label",
    [
        "{long}_{n}",
        "A{n}_{S}",
        "7Networks_{S}H_Vis_{n}",
        "{S}_V{n}_ROI",
        "SFG_{S}_7_{n}",
        "{s}PreCG{n}",
        "A{n} ({long})",
    ],
)
def test_one_hemisphere_is_cut_out_by_its_labels(label):
    labels = [label.format(n=n, long=long, s=long[0], S=long[0].upper()) for n in (1, 2) for long in ("left", "right")]
    values = np.add.outer([1, 10, 2, 20], [1, 10, 2, 20])
    write("P101.csv", pd.DataFrame(values, labels, labels).to_csv())
    assert [read(".", hemisphere=side).subjects.values.item() for side in ("lh", "rh")] == [3, 30]


def test_an_atlas_that_shares_some_of_freesurfers_names_is_read_whole():
    names = ["Precentral", "Insula", "Frontal_Sup", "Calcarine", "Heschl"]
    write("volume.csv", "id," + ",".join(f"{name}_L" for name in names) + "\na,1,2,3,4,5\n")
    assert len(read(".").subjects.regions) == 5


@pytest.mark.parametrize("gap", ["blank", "absent"])
def test_a_missing_parcel_leaves_its_subject_out_by_name(gap):
    matrices("{}", PEOPLE)
    short = matrix(9, ("a", "b"))
    write("P102.csv", (short.reindex(index=list("abc"), columns=list("abc")) if gap == "blank" else short).to_csv())
    dataset = read(".")
    assert (dataset.ids, dataset.findings.left_out) == (
        ["P101", "P103"],
        {"too much is missing: c": ["P102"]},
    )
    assert weights(read(".", skip_regions="c").subjects) == [1, 9, 3]


def test_rows_without_ids_stay_numbered_from_one():
    graphs = np.array([matrix(1), matrix(2), matrix(3)])
    graphs[1, 0], graphs[1, :, 0] = np.nan, np.nan
    np.save("all.npy", graphs.T)
    dataset = read(".")
    assert (dataset.ids, weights(dataset.subjects)) == (["row 1", "row 2"], [1, 3])
    assert dataset.findings.left_out == {"too much is missing: region 1": ["row 2"]}


@pytest.mark.parametrize("rule", [None, "mean", "sum", "lower"])
def test_a_triangle_keeps_its_weights_under_every_rule(rule):
    np.save("P101.npy", np.triu(matrix(8)))
    assert read(".", symmetrise=rule).subjects.values.ravel().tolist() == [8, 8, 8]


def test_every_file_is_read_or_named():
    write("a.csv", f"id,{COLUMNS}\nP101,2,1\n")
    others = ["b.sav", "notes.pdf", "old/a.csv", "empty.csv", "numbers.txt"]
    for name in others:
        write(name, "1 2\n3 4\n5 6\n7 8\n9 9\n" * (name == "numbers.txt"))
    notes = " ".join(read(".").findings.notes)
    assert all(name in notes for name in others) and "SPSS" in notes


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.csv", "RID,ST13TA,ST23TA\n1,2,3\n", "ADNI.*--columns"),
        ("t.csv", "eid,26756-2.0,26757-2.0\n1,2,3\n", "UK Biobank.*--columns"),
        ("t.csv", "id,left cuneus,left insula\n1,2,3\n", "--views"),
        ("t.csv", "source,target,weight\n1,2,3\n", "edge list"),
        ("t.txt", "1 2 .5\n1 3 .2\n2 3 .1\n1 4 .7\n2 4 .3\n", "edge list"),
        ("t.csv", "id,x,y,value\n1,cuneus,insula,2\n1,cuneus,lingual,3\n1,insula,lingual,4\n", "edge list"),
        ("t.graphml", "<graphml/>", "GraphML"),
        ("t.csv", ",a,b,c\na,0,1,2\nb,1,0,3\nz,2,3,0\n", "column: 'z'.*row: 'c'"),
        ("t.csv", ",a,b,c\na,0,1,2\nb,1,0,3\n", "row: 'c'"),
        ("t.csv", "0,(1),2\n(1),0,3\n2,3,0\n", r"'\(1\)' in row 1"),
        ("t.csv", "0,1,2\n1,0\n2,3,0\n", "row 2, .* has 2 values"),
    ],
)
def test_what_is_not_read_is_named(name, text, words):
    write(name, text)
    with pytest.raises(DataError, match=words):
        read(".")


def test_z_scores_are_values_and_not_gaps():
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=COLUMNS.split(","))
    scores.to_csv("t.csv", index_label="id")
    np.testing.assert_allclose(read(".").subjects.values[:, 0], scores)


AGES = f"id,age,band,{COLUMNS}\na,9,<18,2,1\nb,17.5,<18,2,1\nc,18,18+,2,1\nd,-9999,,2,1\ne,70,18+,2,1\n"


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({"select": ["age<18"]}, "ab"),
        ({"select": ["age>=17.5", "age <= 18"]}, "bc"),
        ({"select": {"age": ">18"}}, "e"),
        ({"select": ["age!=9,70"]}, "bc"),
        ({"select": ["band=<18"]}, "ab"),
        ({"exclude": ["age<10", "age>65"]}, "bcd"),
    ],
)
def test_comparisons(options, ids):
    write("t.csv", AGES)
    assert read(".", **options).ids == list(ids)


def test_a_top_coded_cell_does_not_turn_a_comparison_into_a_label():
    write("t.csv", f"id,motion,{COLUMNS}\na,0.1,2,1\nb,0.9,2,1\nc,>0.5,2,1\n")
    assert read(".", exclude=["motion>0.5"]).ids == ["a"] and read(".", select=["motion>0.5"]).ids == ["b", "c"]


def test_a_selection_can_pick_a_visit_and_never_compares_text():
    write("t.csv", f"id,visit,{COLUMNS}\na,bl,2,1\na,m12,3,1\nb,m12,4,1\nc,bl,5,1\n")
    assert weights(read(".", select=["visit=m12"]).subjects) == [3, 4]
    with pytest.raises(DataError, match="compares numbers"):
        read(".", select=["visit<3"])


@pytest.mark.parametrize(
    ("name", "labels", "options"),
    [
        ("P101", ["sub-01", "sub-02", "a"], {}),
        ("P101", ["S0412", "S0413", "S0414"], {}),
        ("fc/P101", "abc", {"layout": "{subject}/{view}.csv"}),
        ("smith", "abc", {}),
    ],
)
def test_names_that_may_be_peoples_stay_out_of_a_study_file(name, labels, options):
    write(f"{name}.csv", matrix(1, list(labels)).to_csv())
    with pytest.raises(DataError, match="may be people's ids"):
        check_public_names(read(".", **options), [])


def test_like_shows_every_name_and_writes_no_id(fedcbt):
    labels = ["p24", "s32", *(f"V{number}" for number in range(20))]
    for name in ("hub", "a", "b", "c"):
        fedcbt("keygen", name, "--out", "keys")
    cards = ["--coordinator", *Path("keys").glob("hub*.card"), *Path("keys").glob("?.card")]
    for subject, view in product(PEOPLE, ("fa", "count")):
        write(f"data/{view}/{subject}.csv", matrix(1, labels).to_csv())
    command = ["study", "new", *cards, "--epsilon", 1, "--out", "study.toml", "--like", "data"]
    assert "may be people's" in fedcbt(*command, "--layout", "{subject}/{view}.csv", fails=True)
    assert not Path("study.toml").exists()
    printed = fedcbt(*command)
    assert all(name in printed for name in [*labels, "count, fa"]) and "P10" not in Path("study.toml").read_text()


def test_a_flipped_bit_in_a_converted_file_changes_nothing_silently():
    def content():
        subjects = read("a.npz").subjects
        return subjects.values.tolist(), subjects.ids, subjects.regions, subjects.views, subjects.hemisphere

    write_graphs(Path("a.npz"), synthetic_hospitals(1, 2, regions=3, views=2)[0], "lh")
    whole, expected, refused = Path("a.npz").read_bytes(), content(), 0
    for place in range(0, len(whole), 5):
        Path("a.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            assert content() == expected
        except FedCBTError:
            refused += 1
    assert refused > len(whole) / 10


@pytest.mark.parametrize("name", ["a.xlsx", "a.npy", "a.mat", "a.csv.gz"])
def test_a_file_that_was_cut_short_is_refused(name):
    writers = {"xlsx": matrix(1).to_excel, "npy": lambda path: np.save(path, matrix(1)), "gz": matrix(1).to_csv}
    writers["mat"] = lambda path: io.savemat(path, {"a": matrix(1).to_numpy()})
    writers[name.rpartition(".")[2]](name)
    whole = Path(name).read_bytes()
    for length in np.linspace(1, len(whole) - 1, 12, dtype=int):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(DataError, match=name):
            read(name)


def test_small_files_that_span_huge_tables_are_not_expanded():
    book = openpyxl.Workbook()
    book.active.append(["id", *COLUMNS.split(",")])
    book.active["XFD1048576"] = "note"
    book.save("far.xlsx")
    with pytest.raises(DataError, match="far away"):
        read("far.xlsx")
    rows = "".join(f"s{number},2,1\n" for number in range(5000))
    write("wide.csv", f"id,{COLUMNS}\n{rows}x{',' * 200_000}\n")
    assert len(read("wide.csv").ids) == 5000
    write("wide.csv", f"id,{COLUMNS}\n{rows}x{',' * 200_000}1\n")
    with pytest.raises(DataError, match="Row 5001"):
        read("wide.csv")


def test_a_long_table_that_is_sorted_by_region():
    values = np.random.default_rng(0).uniform(2, 3, (3000, 2)).round(3)
    wide = pd.DataFrame(values, columns=COLUMNS.split(",")).reset_index(names="subject")
    wide.melt("subject").to_csv("t.csv", index=False)
    np.testing.assert_allclose(read(".").subjects.values[:, 0], values)


def test_counts_with_thousands_points():
    write("P101.csv", "0;4.314;909\n4.314;0;1.200\n909;1.200;0\n")
    assert read(".").subjects.values.ravel().tolist() == [4314, 909, 1200]
    write("P101.csv", "0;4.314;9\n4.314;0;1.200\n9;1.200;0\n")
    with pytest.raises(DataError, match="--decimal"):
        read(".")
