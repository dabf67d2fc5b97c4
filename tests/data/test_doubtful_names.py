"""Names that could make one person count twice, or turn people into views or regions."""

import re
import shlex
from itertools import product
from pathlib import Path
from string import ascii_uppercase, digits

import numpy as np
import pandas as pd
import pytest
from scipy import io

from fedcbt_secure import read
from fedcbt_secure.data.public_names import check_public_names
from fedcbt_secure.errors import DataError

PEOPLE = ["P101", "P102", "P103"]
SURNAMES = ["smith", "jones", "meyer"]
COLUMNS = "lh_cuneus_thickness,lh_insula_thickness"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def matrix(weight, labels="abcd"):
    return pd.DataFrame(weight * (1 - np.eye(len(labels))), list(labels), list(labels))


def matrices(pattern, *fields):
    """Each file's weight is its number, from 1."""
    for number, values in enumerate(product(*fields), 1):
        write(pattern.format(*values) + ".csv", matrix(number).to_csv())


def table(rows, header="id", name="t.csv", columns=COLUMNS):
    """Each row's first value is its number, from 1."""
    write(name, f"{header},{columns}\n" + "".join(f"{row},{number},9\n" for number, row in enumerate(rows, 1)))


def weights(subjects):
    return subjects.values[:, 0, 0].tolist()


def printed_layouts():
    with pytest.raises(DataError) as refusal:
        read(".")
    return [shlex.split(quoted)[0] for quoted in re.findall(r"--layout ('.*?')", str(refusal.value))]


@pytest.mark.parametrize(
    "forms",
    [
        ("{}_1", "{}_2"),
        ("{}", "{}b"),
        ("{}V2", "{}V10"),
        ("{}_preop", "{}_postop"),
        ("{}_v1_fs6", "{}_v2_fs6"),
        ("{}_I12345", "{}_I23456"),
        ("baseline/{}", "followup/{}"),
    ],
)
@pytest.mark.parametrize("people", [PEOPLE, ["sub-01", "sub-02", "sub-03"], ["002_S_0295", "002_S_0413", "011_S_0021"]])
def test_similar_ids_are_asked_about(forms, people):
    table([form.format(person) for person in people for form in reversed(forms)])
    for options in ({}, {"repeated": "first"}):
        with pytest.raises(DataError, match=r"--similar-ids visits.*--similar-ids people"):
            read(".", **options)
    with pytest.raises(DataError, match="more than once"):
        read(".", similar_ids="visits")
    assert weights(read(".", similar_ids="visits", repeated="first").subjects) == [2, 4, 6]
    assert len(read(".", similar_ids="people").ids) == 6


def test_similar_ids_join_their_persons_phenotypes():
    table(["P101_1", "P101_2", "P102_1"])
    write("ages.csv", "id,age\nP102,40\nP101,30\n")
    assert read(".", similar_ids="visits", repeated="last").column("age") == {"P101_2": "30", "P102_1": "40"}


@pytest.mark.parametrize(
    "form", ["00{}_S_02{:02}", "UM_{}_00502{:02}", "site0{}_{}", "S0{}_{:03}", "100{}-{:03}", "OAS{}_00{:02}_MR1"]
)
def test_a_sites_number_is_no_persons(form):
    table([form.format(site, number) for site in (1, 2) for number in range(3)])
    assert len(read(".").ids) == 6


def test_random_codes_are_different_people():
    codes = np.random.default_rng(0).choice(list(ascii_uppercase + digits), (5000, 8))
    table(["sub-NDARINV" + "".join(code) for code in codes])
    assert len(read(".").ids) == 5000


def test_surnames_beside_a_view_stay_out_of_a_study_file():
    matrices("study12345/{}_fc", SURNAMES)
    with pytest.raises(DataError, match="may be people's ids"):
        check_public_names(read("."), [])


def test_a_stem_with_too_many_scans_for_a_person_is_a_sites():
    table([f"S101_{number}" for number in range(30)] + ["S102_1", "S102_2"])
    assert len(read(".").ids) == 32


@pytest.mark.parametrize(
    ("header", "people"),
    [("fsid,fsid-base", "aabb"), ("scan_id,record_id", "aabb"), ("scan_id,subject", ["a", "a", "b", ""])],
)
def test_more_columns_that_name_the_person(header, people):
    table([f"{scan},{person}" for scan, person in zip("wxyz", people, strict=True)], header)
    with pytest.raises(DataError, match="more than once: a"):
        read(".")


@pytest.mark.parametrize(
    "ids",
    [
        ["CC110033", "CC110037"],
        ["MD001", "MD002"],
        ["matrix1", "matrix2"],
        ["study001", "study002"],
        ["19850101", "41000233"],
        ["sub-HC_01", "sub-PD_01"],
        ["sub-002_S_0295", "sub-002_S_0413"],
    ],
)
@pytest.mark.parametrize("pattern", ["{}_{}", "{1}/{0}"])
def test_ids_that_resemble_other_words_are_ids(ids, pattern):
    matrices(pattern, ids, ["fc", "sc"])
    subjects = read(".").subjects
    assert (list(subjects.ids), subjects.views, weights(subjects)) == (ids, ("fc", "sc"), [1, 3])


@pytest.mark.parametrize(
    "visits", [["_preop", "_postop"], ["_6mo", "_12mo"], ["_acq-AP", "_acq-PA"], ["", " (1)"], ["", " - Copy"]]
)
@pytest.mark.parametrize("pattern", ["{}_fc{}", "sub-{}_fc{}"])
def test_visits_and_copies_are_no_views(pattern, visits):
    matrices(pattern, PEOPLE, visits)
    assert printed_layouts() == []
    assert weights(read(".", repeated="first").subjects) == [1, 3, 5]


@pytest.mark.parametrize(
    ("pattern", "fields", "shapes"),
    [
        ("{}{}", [["fc", "sc"], ["01", "02", "10"]], [(3, 2), (6, 1)]),
        ("{}_{}", [["FN", "FL"], ["01", "02", "03"]], [(3, 2), (3, 1), (6, 1)]),
        ("{}/{}", [["b1000", "b2000"], SURNAMES], [(2, 3), (2, 1), (3, 2), (6, 1)]),
    ],
)
def test_each_printed_layout_gives_its_reading(pattern, fields, shapes):
    matrices(pattern, *fields)
    found = [read(".", layout=layout, repeated="first").subjects for layout in printed_layouts()]
    assert [(len(each), len(each.views)) for each in found] == shapes


@pytest.mark.parametrize(("ending", "layout"), [("_2", "{subject}_{visit}.csv"), ("b", "{subject}{visit}.csv")])
def test_a_layout_with_a_visit_keeps_the_scans_that_name_none(ending, layout):
    matrices("{}", ["HC01", f"HC01{ending}", "HC02"])
    subjects = read(".", layout=layout, repeated="last").subjects
    assert (subjects.ids, weights(subjects)) == (("HC01", "HC02"), [2, 3])


def test_freesurfer_folders_below_bids_sessions():
    for thickness, name in enumerate(["sub-01/ses-1/x", "sub-01/ses-2/y"], 2):
        write(f"{name}/stats/lh.aparc.stats", f"# ColHeaders StructName ThickAvg\ncuneus {thickness}\ninsula 1\n")
    assert weights(read(".", repeated="last").subjects) == [3]


def test_a_table_that_could_be_either_way_round_is_asked_about():
    write("t.csv", "lh.mine.thickness,smith,jones,meyer\ndorsal,1,2,3\nventral,4,5,6\n")
    with pytest.raises(DataError, match=r"subject,region if its rows \(dorsal.*region,subject if its columns \(smith"):
        read(".")
    subjects = read(".", axes="region,subject").subjects
    assert (list(subjects.ids), subjects.regions, weights(subjects)) == (SURNAMES, ("dorsal", "ventral"), [1, 2, 3])
    assert read(".", axes="subject,region").ids == ["dorsal", "ventral"]
    write("t.csv", "lh.mine.thickness,smith,jones,meyer\nparcel1,1,2,3\nparcel2,4,5,6\n")
    assert read(".").ids == SURNAMES


@pytest.mark.parametrize("other", ["Mean", "average_all", "label_id"])
def test_a_transposed_tables_other_column_is_nobody(other):
    write("t.csv", f"region,P101,P102,{other}\nlh_cuneus_thickness,1,3,2\nlh_insula_thickness,4,6,5\n")
    dataset = read(".")
    assert (dataset.ids, weights(dataset.subjects)) == (PEOPLE[:2], [1, 3])


def test_a_row_for_each_hemisphere():
    table(["a,left", "a,right", "b,left", "b,right"], "id,side", columns="cuneus_thickness,insula_thickness")
    assert {side: weights(each) for side, each in read(".").hemispheres.items()} == {"lh": [1, 3], "rh": [2, 4]}
    table(["a,left", "b,right"], "id,side", columns="cuneus_thickness,insula_thickness")
    assert read(".").column("side") == {"a": "left", "b": "right"}


def test_a_table_for_each_hemisphere_reads_with_a_layout():
    for side, people in (("L", "ab"), ("R", "ba")):
        table(people, name=f"thickness_{side}.csv", columns="cuneus,insula")
    with pytest.raises(DataError, match=r"--layout with \{view\} or \{hemisphere\}"):
        read(".")
    assert list(read(".", layout="thickness_{hemisphere}.csv").hemispheres) == ["lh", "rh"]


def test_a_scans_folder_inside_a_persons_is_no_person():
    matrices("{}/fc", ["P101/E12345", "P101/E23456", "P102/E34567"])
    assert read(".", layout=printed_layouts()[1], repeated="first").ids == ["P101", "P102"]


def test_a_row_that_starts_with_a_hash_is_named():
    table(["a", "#2", "c"])
    assert list(read(".").findings.left_out.values()) == [["#2"]]


@pytest.mark.parametrize(
    "labels", [["cuneuslh", "cuneusrh", "insulalh", "insularh"], ["11101", "12101", "11102", "12102"]]
)
def test_more_labels_with_a_hemisphere(labels):
    write("P101.csv", matrix(1, labels).to_csv())
    assert list(read(".", hemisphere="rh").subjects.regions) == labels[1::2]


def test_structs_that_are_named_after_people_or_groups():
    fields = {name: {"fc": matrix(n).to_numpy(), "sc": matrix(9).to_numpy()} for n, name in enumerate(SURNAMES, 1)}
    io.savemat("all.mat", fields)
    subjects = read(".").subjects
    assert (list(subjects.ids), subjects.views, weights(subjects)) == (SURNAMES, ("fc", "sc"), [1, 2, 3])
    stack = np.dstack([matrix(1), matrix(2)])
    io.savemat("all.mat", {group: {"fc": stack, "sc": stack} for group in ("controls", "patients")})
    subjects = read(".").subjects
    assert (len(subjects), subjects.views) == (4, ("fc", "sc"))


def test_worksheets_that_are_named_after_people_are_no_views():
    with pd.ExcelWriter("all.xlsx") as book:
        for number, name in enumerate(SURNAMES, 1):
            matrix(number).to_excel(book, sheet_name=name)
    assert read(".", layout=printed_layouts()[0]).ids == SURNAMES


def test_names_beside_a_stack():
    stack = np.dstack([matrix(number) for number in range(1, 5)])
    io.savemat("all.mat", {"fc": stack, "names": np.array([*SURNAMES, "lee"], object)})
    with pytest.raises(DataError, match="may name either"):
        read(".")
    io.savemat("all.mat", {"fc": stack, "subject_list": [7, 7, 8, 9]})
    with pytest.raises(DataError, match="more than once: 7"):
        read(".")
