import csv
import re

import numpy as np
import pytest

from fedcbt_secure import Subjects, read
from fedcbt_secure.cli import main
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.errors import DataError, FedCBTError

TABLE = """subject;lh_cuneus_thickness;lh_insula_thickness;AGE;sex
a;2,1;3,0;31,50;F
b;2,2;3,1;;M
c;2,3;3,2;40,0;f
d;2,4;3,3;-9999;M
"""


def test_covariates_follow_their_subjects():
    subjects = Subjects.from_measures(np.ones((3, 2, 1)), covariates={"age": [30.0, "4,5", 6], "sex": list("FMF")})
    both = pooled([subjects.take([2, 1]), subjects.narrowed([1, 0], [0]).take([0])])
    assert both.covariates == {"age": ("6", "4.5", "30"), "sex": ("F", "M", "F")}


@pytest.mark.parametrize("missing", [None, np.nan, np.inf, "", "n/a", -9999])
def test_the_api_leaves_out_and_names_a_subject_without_a_covariate(missing):
    graphs, columns = np.ones((2, 2, 2, 1)), {"covariates": {"age": [missing, 30]}, "outcomes": {"iq": [90, 110]}}
    with pytest.warns(UserWarning, match=r"Left out 1 \(no value for age\): a"):
        kept = Subjects.from_graphs(graphs, ids=["a", "b"], **columns)
    assert (kept.ids, kept.covariates, kept.outcomes["iq"].tolist()) == (("b",), {"age": ("30",)}, [110])
    with pytest.warns(UserWarning, match="row 1") as caught:
        assert Subjects.from_graphs(graphs, **columns).ids == ("row 1",) and caught[0].filename == __file__
    with pytest.raises(DataError, match="No subject has a value for the covariate 'age'"):
        Subjects.from_graphs(graphs, covariates={"age": [missing, missing]})


def test_subjects_without_a_covariate_are_left_out_by_name(tmp_path, capsys):
    (tmp_path / "t.csv").write_text(TABLE)
    (subjects,) = read(tmp_path).populations(covariates={"age": "AGE", "sex": "sex"}).values()
    assert (subjects.ids, subjects.covariates) == (("a", "c"), {"age": ("31.5", "40"), "sex": ("F", "F")})
    main(["inspect", str(tmp_path), "--covariate", "years=AGE", "--covariate", "sex"])
    assert "Left out 2 (no value for AGE): b, d" in capsys.readouterr().out


def test_the_api_cleans_cells_as_the_readers_do():
    subjects = Subjects.from_measures(
        np.ones((3, 2, 1)), covariates={"age": ["89+", 1.0, " 1 "]}, outcomes={"iq": [None, "n/a", "99,5"]}
    )
    assert subjects.covariates == {"age": ("89", "1", "1")}
    np.testing.assert_array_equal(pooled([subjects.take([2]), subjects]).outcomes["iq"], [99.5, np.nan, np.nan, 99.5])


@pytest.mark.parametrize(
    ("doses", "expected"),
    [
        ("834 500 120 1,301", "834 500 120 1301"),
        ("834 500 120 -1,250 12,500", "834 500 120 -1250 12500"),
        ("0 1,523,400 0 987,654", "0 1523400 0 987654"),
        ("0 1,234.567 987.654 1,301", "0 1234.567 987.654 1301"),
        ("834 500 120 1.301", "834 500 120 1.301"),
        ("834 500 120 1,301 2,5", "834 500 120 1.301 2.5"),
        ("0 600 1,200 1,500", "0 600 1200 1500"),
        ("834.5 -500 1,400 \u22121,301", "834.5 -500 1400 -1301"),
    ],
)
@pytest.mark.parametrize("separator", "\t;")
def test_a_covariates_thousands_are_told_from_its_decimals(tmp_path, doses, expected, separator):
    """By its own column first: not by a version or a list beside it, and not by who is selected."""
    doses, expected = doses.split(), expected.split()
    given = Subjects.from_measures(np.ones((len(doses), 2, 1)), covariates={"dose": doses})
    assert list(given.covariates["dose"]) == expected
    rows = (f"s{row};700;800;{dose};7.2;1,3;{row}" for row, dose in enumerate(doses))
    text = "\n".join(["id;lh_cuneus_area;lh_insula_area;dose;version;boxes;place", *rows])
    (tmp_path / "t.csv").write_text(text.translate(str.maketrans(".,", ",.") if separator == ";" else {59: separator}))
    (subjects,) = read(tmp_path).populations(covariates=["dose"], outcomes={"mg": "dose"}).values()
    assert list(subjects.covariates["dose"]) == expected
    assert subjects.outcomes["mg"].tolist() == list(map(float, expected))
    assert read(tmp_path, select=["place=3"]).column("dose") == {"s3": expected[3]}


def with_doses(folder, doses, separator, thickness="2"):
    rows = [("dose", "id", "lh_cuneus_thickness", "lh_insula_thickness")]
    rows += [(dose, f"s{row}", thickness, "3") for row, dose in enumerate(doses.split())]
    with (folder / "t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return folder


@pytest.mark.parametrize("doses", ["777 998 999 9,917", "13 15 12,345 14,120", "101 112 98,125", "0 45,000 52,500"])
@pytest.mark.parametrize(("separator", "mark", "other"), [",,.", "\t,.", ";.,"])
def test_numbers_that_nothing_settles_are_refused_until_the_mark_is_given(tmp_path, doses, separator, mark, other):
    with pytest.raises(DataError, match="Give them as numbers"):
        Subjects.from_measures(np.ones((len(doses.split()), 2, 1)), covariates={"dose": doses.split()})
    dataset = read(with_doses(tmp_path, doses.replace(",", mark), separator))
    assert len(dataset.subjects) == len(doses.split())  # a column that nobody uses stops nothing
    with pytest.raises(DataError, match=r"'dose' has numbers written like 1,301.* --decimal"):
        dataset.populations(covariates=["dose"])
    for decimal, meant in ((mark, "."), (other, "")):
        values = read(tmp_path, decimal=decimal).column("dose").values()
        assert list(map(float, values)) == list(map(float, doses.replace(",", meant).split()))


@pytest.mark.parametrize(
    ("doses", "separator", "thickness", "expected"),
    [
        ("0 45,000 -9,999", ",", "2.5", "0 45000"),
        ("0 45.000", ";", "2,5", "0 45000"),
        ("101 98.125", ";", "2.5", "101 98.125"),
        ("101 98,125", "\t", "2,5", "101 98.125"),
        ("1.523.400 987.654", "\t", "2", "1523400 987654"),
        ("1,523,400 987,654", ";", "2", "1523400 987654"),
    ],
)
def test_the_rest_of_a_file_settles_its_numbers(tmp_path, doses, separator, thickness, expected):
    assert list(read(with_doses(tmp_path, doses, separator, thickness)).column("dose").values()) == expected.split()


def test_ids_are_left_as_they_are(tmp_path):
    ids = ["101", "102", "103", "1.001"]
    (tmp_path / "t.csv").write_text("id;lh_cuneus_area;lh_insula_area\n" + "".join(f"{who};700;800\n" for who in ids))
    (tmp_path / "p.csv").write_text("id;dose\n" + "".join(f"{who};{who}\n" for who in ids))
    assert read(tmp_path).column("dose")["1.001"] == "1001"
    assert read(tmp_path, decimal=".").column("dose")["1.001"] == "1.001"


def test_the_api_takes_numbers_as_they_are():
    subjects = Subjects.from_measures(np.ones((4, 2, 1)), covariates={"dose": [834, 500, 120, 1.301]})
    assert subjects.covariates == {"dose": ("834", "500", "120", "1.301")}
    mixed = Subjects.from_measures(np.ones((3, 2, 1)), covariates={"dose": [834, 1.301, "1,301"]})
    assert mixed.covariates == {"dose": ("834", "1.301", "1301")}


def test_a_masked_value_is_missing():
    measures, ages = np.ma.masked_equal([[[1], [9], [3]], [[1], [2], [3]]], 9), np.ma.masked_equal([30, 0], 0)
    with pytest.warns(UserWarning, match="no value for age"):
        subjects = Subjects.from_measures(measures, covariates={"age": ages})
    np.testing.assert_array_equal(subjects.values, [[[1, np.nan, 3]]])
    listed = Subjects.from_measures(list(measures), covariates={"ill": np.ma.array([True, False])})
    assert np.isnan(listed.values).sum() == 1 and listed.covariates == {"ill": ("True", "False")}


def test_a_covariate_that_a_whole_group_lacks_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("id,lh_cuneus_area,lh_insula_area,dx,severity\na,7,8,case,12\nb,7,9,control,\n")
    with pytest.raises(DataError, match=r"Nobody in the group dx_control has a value for 'severity'.*such as 0"):
        read(tmp_path).populations("dx", covariates=["severity"])


CODED = "id,lh_cuneus_area,lh_insula_area,GENDER,age,dx\na,1,2,1,30,1\nb,1,2,2.0,999,1\nc,1,2,2,40,-1\nd,1,2,-1,50,1\n"


@pytest.mark.parametrize(
    "options",
    [
        {"code": "sex=M:1,F:2", "missing": "999,-1"},
        {"code": {"sex": {"M": 1, "F": [2, "f"]}}, "missing": [999, -1]},
        {"code": ["GENDER=M:1", "GENDER=F:2"], "missing": {"age": 999, "sex": -1}},
    ],
)
def test_a_hospitals_own_codes(tmp_path, options):
    (tmp_path / "t.csv").write_text(CODED)
    dataset = read(tmp_path, **options)
    found = dataset.populations("dx", {"case": 1, "control": -1}, {"sex": "GENDER", "age": "age"}).values()
    assert [each.covariates for each in found] == [{"sex": ("M",), "age": ("30",)}, {"sex": ("F",), "age": ("40",)}]
    assert dataset.findings.left_out == {"no value for GENDER": ["d"], "no value for age": ["b"]}


@pytest.mark.parametrize(
    ("code", "words"),
    [("sex=M", "LEVEL:CODE"), ("M:1", "LEVEL:CODE"), ("dx=a:1,b:1", "two levels"), ("sxe=M:1", "sex")],
)
def test_a_wrong_code_is_named(tmp_path, code, words):
    (tmp_path / "t.csv").write_text(CODED)
    with pytest.raises(FedCBTError, match=words):
        read(tmp_path, code=code).populations(covariates={"sex": "GENDER"})


@pytest.mark.parametrize(
    ("age", "options", "words"),
    [
        ("41", [], None),
        ("89+", [], None),
        ("999", ["--missing", "-1,999"], None),
        ("999", [], "999 for P0.*--missing"),
        ("-3", [], "negative"),
        ("old", [], "holds numbers, but old"),
        ("41", ["--range", "age=5:45", "--levels", "sex=1,2"], "declares numbers from 5 to 45.*--code sex="),
    ],
)
def test_inspect_stops_where_a_study_would(tmp_path, capsys, age, options, words):
    rows = [f"P{n},2.{n},3,{30 + 2 * n if n else age},{'FM'[n % 2]}" for n in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["id,lh_cuneus_thickness,lh_insula_thickness,age,sex", *rows]))
    status = main(["inspect", str(tmp_path), "--covariate", "age", "--covariate", "sex", *options])
    printed = capsys.readouterr()
    assert "Covariate sex: " in printed.out and "refuse" not in printed.out
    assert bool(status) == bool(words) and re.search(words or "^$", printed.err)


def test_inspect_compares_sites_of_any_size(tmp_path, capsys):
    for factor, words in ((1, ""), (12, "other sites")):
        rows = [f"P{n},2.{n:02},3,{'abc'[n % 3]},{(30 + n) * (factor if n % 3 == 2 else 1)},{n % 2}" for n in range(30)]
        rows.append("P99,2,3,d,75,0")
        (tmp_path / "t.csv").write_text("\n".join(["id,lh_cuneus_thickness,lh_insula_thickness,site,age,dx", *rows]))
        status = main(["inspect", str(tmp_path), "--covariate", "age", "--site-column", "site", "--group-column", "dx"])
        assert bool(status) == bool(words) and words in capsys.readouterr().err


def test_spellings_of_one_category_are_one():
    subjects = Subjects.from_measures(np.ones((2, 2, 1)), covariates={"dx": ["control.", "\uff43ontrol"]})
    assert subjects.covariates == {"dx": ("control", "control")}


def test_inspect_names_what_a_hospital_would_refuse(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("id,lh_cuneus_thickness,lh_insula_thickness\na,21,30\n")
    assert main(["inspect", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert "refuse this: There are under 10" in printed.out and "would stop. The view 'thickness'" in printed.err


def test_a_views_missing_code_holds_under_any_of_its_spellings(tmp_path):
    (tmp_path / "t.csv").write_text("id,lh_cuneus_area,lh_insula_area,lh_lingual_area\na,1,2,999\n")
    assert read(tmp_path, missing="SurfArea=999").findings.missing_cells == {"a": 1}


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ("a,7,8,x,1 b,7,9,y,2", "--group-column dx --covariate age", "^$"),
        ("a,7,8,x,1 b,7,8,y,2", "--group-column dx", "dx_x, dx_y both hold b"),
        ("a,7,8,x,1 c,7,9,z,", "--group-column dx --covariate age", "Nobody in the group dx_z has a value for 'age'"),
        ("a,7,7,x,1 b,8,8,y,2", "", "Every edge weight is zero"),
        ("a,7,8,x,1 b,7,9,y,2", "--group-column dx --group " + "n" * 90 + "=x", "cannot be a name"),
        ("a,7,8,x,1 b,7,9,y,2", "--site-column dx --least-subjects 1", "at least three hospitals"),
    ],
)
def test_inspect_fails_by_a_studys_own_checks(tmp_path, capsys, rows, options, words):
    (tmp_path / "t.csv").write_text("\n".join(["id,lh_cuneus_area,lh_insula_area,dx,age", *rows.split()]))
    assert main(["inspect", str(tmp_path), *options.split()]) == (words != "^$")
    assert re.search(words, capsys.readouterr().err)


TWICE = "id,lh_cuneus_area,lh_insula_area,age,hand,machine\na,7,8,8,1,101\na,7,9,9,2,103\nb,7,9,7,1,101\n"


def test_declarations_say_what_repeated_scans_average(tmp_path):
    def of_a(**declared):
        dataset = read(tmp_path, repeated="mean", **declared)
        return [dataset.column(name).get("a") for name in ("age", "hand", "machine")]

    (tmp_path / "t.csv").write_text(TWICE)
    assert of_a() == ["8.5", None, "102"]
    assert of_a(categories=["age", "machine"], numbers="hand") == [None, "1.5", None]


def test_commands_take_categories_from_the_options_and_from_the_study_file(fedcbt, tmp_path):
    (tmp_path / "t.csv").write_text(TWICE)
    data = ["t.csv", "--repeated", "mean", "--covariate", "unit=machine"]
    left_out = "Left out 1 (machine changed between scans, and has no --range): a"
    assert left_out in fedcbt("inspect", *data, "--levels", "unit=101,102,103")
    for name in "abck":
        fedcbt("keygen", name)
    study = ["a.card", "b.card", "c.card", "--coordinator", "k.card", "--levels", "unit=101,102,103", "--no-dp"]
    fedcbt("study", "new", *study, "--like", "t.csv", "--repeated", "first", "--out", "s.toml")
    assert left_out in fedcbt("hospital", "s.toml", *data, "--key", "a.key", "--no-dp", "--check", fails=True)


@pytest.mark.parametrize("wall", ["lh_unknown_part1", "ctx-lh-unknown", "Medial_Wall_L", "L_???", "corpuscallosum_2"])
def test_the_medial_wall_is_no_node(tmp_path, wall):
    (tmp_path / "sub-1.csv").write_text(f",{wall},Thalamus,p1\n{wall},0,1,2\nThalamus,1,0,3\np1,2,3,0\n")
    dataset = read(tmp_path)
    assert (dataset.subjects.values.ravel().tolist(), list(dataset.findings.ignored_columns)) == ([3], [wall])


def test_summaries_are_no_regions_of_an_unknown_atlas(tmp_path):
    names = ["p1", "p2", "sum", "median", "weighted_mean", "MedWall", "unknownpart1", "wmh"]
    (tmp_path / "t.csv").write_text(f"id,{','.join(f'lh_{name}_volume' for name in names)}\na{',500' * 8}\n")
    assert read(tmp_path).subjects.regions == ("p1", "p2")
