"""Each scan takes its own person's row, and its own visit's."""

from pathlib import Path

import pytest

from fedcbt_secure import read
from fedcbt_secure.errors import DataError


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text.replace(" ", "\n"))


def joined(scans, table, header="id", **options):
    """Each scan's first value is its number, from 1."""
    rows = " ".join(f"{scan},{number},99" for number, scan in enumerate(scans.split(), 1))
    write("data.csv", f"{header},lh_cuneus_area,lh_insula_area {rows}")
    write("table.csv", table)
    return read("data.csv", phenotypes="table.csv", **options)


def ages(dataset):
    """By the number of the scan."""
    (subjects,) = dataset.populations(covariates="age").values()
    return dict(zip(subjects.values[:, 0, 0].tolist(), map(float, subjects.covariates["age"]), strict=True))


@pytest.mark.parametrize(
    ("scans", "table", "expected"),
    [
        ("sub-1 sub-2 sub-con3", "participant_id,age sub-1,1 sub-2,2 sub-3,3", {1: 1, 2: 2}),
        ("sub-1 sub-con1 sub-con3", "participant_id,age sub-1,1 sub-3,3 sub-con1,5", {1: 1, 2: 5}),
        ("1 2 HC3", "id,age 1,1 2,2 3,3", {1: 1, 2: 2}),
        ("1 2 3", "id,age 1,1 2,2 HC3,3", {1: 1, 2: 2}),
        ("sub-NDARINVAB12 sub-NDARINVCD34", "subjectkey,age NDAR_INVCD34,2 NDAR_INVAB12,1", {1: 1, 2: 2}),
        ("sub-002S0295 sub-002S0413", "PTID,age 002_S_0413,2 002_S_0295,1", {1: 1, 2: 2}),
        ("sub-1001004 sub-1001005", "id,age 1001-005,2 1001-004,1", {1: 1, 2: 2}),
        ("1-23 7-70", "id,age 12-3,1 7-70,2", {2: 2}),
        ("Pitt_0050003 Pitt_0050004 50005", "id,age 50003,1 50004,2 50005,3", {1: 1, 2: 2, 3: 3}),
        ("1 con2 con3 con4", "id,age 1,1 2,2 3,3 4,4", {1: 1}),
        ("sub-11 sub-12 sub-13 sub-14", "id,age 11,1 1-1,9 1-2,2 1-3,3 1-4,4", {1: 1}),
        ("P7 P8", "id,age 8,2 7,1", {1: 1, 2: 2}),
        ("7 8", "id,age P008,2 P007,1", {1: 1, 2: 2}),
        ("101_T1w 102_T1w", "id,age 102,2 101,1", {1: 1, 2: 2}),
        ("sub-ab1_T1w sub-cd2_T1w", "id,age sub-cd2,2 ab1,1", {1: 1, 2: 2}),
        ("Pitt_0050003 NYU_0050952", "SUB_ID,age 50952,2 50003,1", {1: 1, 2: 2}),
        ("SUB_01 subject_1", "id,age SUB_01,1", {1: 1}),
        ("E17 E18", "subject,folder,age a,E18,2 b,E17,1", {1: 1, 2: 2}),
    ],
)
def test_ids_match_by_one_rule_that_loses_nothing(scans, table, expected):
    assert ages(joined(scans, table)) == expected


@pytest.mark.parametrize(
    ("scans", "table"),
    [
        ("pat1 pat2 con3", "id,age 1,1 2,2 3,3"),
        ("con3 con4 sub-9", "id,age sub-3,3 sub-4,4"),
        ("con3 con4", "id,age sub-3,3 sub-4,4 con1,1"),
        ("PX1001 HC1003", "id,age 1001,1 1003,3"),
        ("1 3", "id,age pat1,1 con3,3"),
        ("P101a P102b", "id,age P101,1 P102,2"),
    ],
)
def test_letters_that_tell_people_apart_are_never_dropped(scans, table):
    with pytest.raises(DataError, match="without the letters"):
        joined(scans, table)


def test_a_looser_rule_is_printed():
    assert joined("P7", "id,age P7,1").findings.notes[0].endswith("matched on 'id'.")
    assert "by the number that ends the data's ids" in joined("P7", "id,age 7,1").findings.notes[0]


VISITS = {
    "BIDS": ("id", "sub-a_ses-2 sub-a_ses-1", "participant_id,session_id,age sub-a,ses-1,60 sub-a,ses-2,70"),
    "numbers": ("id", "sub-a_ses-02 sub-a_ses-01", "subject,visit,age a,2,70 a,1,60"),
    "words": ("id", "sub-a_ses-post sub-a_ses-pre", "subject,timepoint,age a,Pre,60 a,Post,70"),
    "runs": ("id", "sub-a_ses-2_run-1 sub-a_ses-1_run-2", "subject,session,age a,1,60 a,2,70"),
    "in both ids": ("id", "P101_v2 P101_v1", "id,age P101_V1,60 P101_V2,70"),
    "a baseline without a word": ("id", "P101_v2 P101", "id,age P101,60 P101_v2,70"),
    "ADNI": ("RID,VISCODE", "4,m12 4,bl", "RID,VISCODE,age 4,bl,60 4,m06,65 4,m12,70"),
    "ABCD": (
        "id",
        "sub-NDARINV1_ses-2YearFollowUpYArm1 sub-NDARINV1_ses-baselineYear1Arm1",
        "src_subject_id,eventname,age NDAR_INV1,baseline_year_1_arm_1,60 NDAR_INV1,2_year_follow_up_y_arm_1,70",
    ),
    "dates": ("id,scan_date", "a,2021-03-01 a,2011-03-01", "id,date,age a,2011-03-01,60 a,2021-03-01,70"),
    "the table names the person": ("id", "E9 E8", "subject,scan_id,visit,age a,E8,1,60 a,E9,2,70"),
    "both name scan and person": ("scan_id,subject,visit", "8,9,2 9,9,1", "subject,scan_id,age 9,9,60 9,8,70"),
    "REDCap": (
        "id",
        "sub-01_ses-month6 sub-01_ses-bl",
        "record_id,redcap_event_name,age 1,baseline_arm_1,60 1,month_6_arm_1,70",
    ),
    "PPMI": ("PATNO,EVENT_ID", "3001,V04 3001,BL", "PATNO,EVENT_ID,age 3001,BL,60 3001,V04,70"),
    "any column of sessions": ("id", "sub-a_ses-2 sub-a_ses-1", "id,when,age a,ses-1,60 a,ses-2,70"),
    "numbered images": ("id", "881 882", "participant_id,image_id,visit,age a,881,2,70 a,882,1,60"),
    "longitudinal": ("id", "x2.long.anna x1.long.anna", "fsid,fsid-base,age x1,anna,60 x2,anna,70"),
}


@pytest.mark.parametrize("form", VISITS)
def test_each_scan_takes_its_own_visits_row(form):
    header, scans, table = VISITS[form]
    with pytest.raises(DataError, match="--repeated"):
        joined(scans, table, header)
    found = [ages(joined(scans, table, header, repeated=rule)) for rule in ("first", "last", "mean")]
    assert found == [{2: 60}, {1: 70}, {1.5: 65}]
    assert ages(joined(scans, table, header, select=["age>65"])) == {1: 70}


@pytest.mark.parametrize(
    ("header", "scans", "table"),
    [
        ("id", "sub-a_ses-1 sub-a_ses-2 sub-b_ses-1", "id,session,age a,1,60 b,1,50"),
        ("id", "sub-a_ses-1 sub-a_ses-2 sub-b_ses-1", "id,age sub-a_ses-1,60 sub-b_ses-1,50"),
        ("id", "sub-a_ses-1 sub-a_ses-2 sub-b_ses-1", "id,session,age a,1,60 a,2,n/a b,1,50"),
        ("id,age", "sub-a_ses-1,60 sub-a_ses-2, sub-b_ses-1,50", "id,sex a,F b,M"),
        ("id", "P101 P101_v2 P102", "id,age P101,60 P102,50 P102_v2,55"),
        ("scan_id,subject", "E1,a E2,a E3,b", "subject,scan_id,age a,E1,60 b,E3,50"),
        ("id,date", "a,2011-03-01 a,2021-03-01 b,2011-04-01", "id,date,age a,2011-03-01,60 b,2011-03-29,50"),
    ],
)
def test_a_scan_without_a_row_takes_no_other_visits(header, scans, table):
    assert ages(joined(scans, table, header, repeated="last")) == {3: 50}


def test_a_person_counts_once_whichever_column_joins():
    with pytest.raises(DataError, match="more than once: A1"):
        joined("MR8 MR9", "participant_id,folder,age A1,MR8,60 A1,MR9,62", id_column="folder")


def test_a_table_of_people_serves_every_visit():
    assert ages(joined("sub-a_ses-1 sub-a_ses-2", "id,age a,60", repeated="last")) == {2: 60}


def test_visits_that_are_named_differently_need_a_choice():
    table = "id,visit,age a,baseline,60 a,m12,61"
    with pytest.raises(DataError, match=r"visits \(1\) are not the table's \(baseline, m12\).*--select"):
        joined("sub-a_ses-1", table)
    assert ages(joined("sub-a_ses-1", table, select=["visit=m12"])) == {1: 61}


def test_scans_that_name_no_visit_take_what_all_rows_agree_on_or_the_selected_one():
    table = "record_id,redcap_event_name,sex,age 1,enrol_arm_1,F,60 1,mri_arm_1,,61 2,enrol_arm_1,M,50"
    assert joined("1 2", table).column("sex") == {"1": "F", "2": "M"}
    for options in ({}, {"select": ["age<61"]}):
        with pytest.raises(DataError, match="--select redcap_event_name="):
            ages(joined("1 2", table, **options))
    dataset = joined("1 2", table, select=["redcap_event_name=mri_arm_1"])
    assert ages(dataset) == {1: 61} and dataset.findings.left_out == {"not selected by redcap_event_name": ["2"]}


def test_averaged_scans_average_numbers_but_no_codes():
    table = "id,visit,age,dx,scanner a,1,60,1,1 a,2,999,3,3 a,3,62,3,3 b,1,50,2,1"
    scans = "a_ses-1 a_ses-2 a_ses-3 b_ses-1"
    assert joined(scans, table, repeated="mean").column("scanner") == {"b_ses-1": "1"}
    dataset = joined(scans, table, repeated="mean", missing=999, code="scanner=GE:1,Siemens:3")
    assert (dataset.column("age"), dataset.column("scanner")) == ({"a": "61", "b_ses-1": "50"}, {"b_ses-1": "GE"})
    assert [key.group for key in dataset.populations("dx")] == ["dx_2"]


@pytest.mark.parametrize(("data", "options"), [("bids", {}), ("bids/data.csv", {"phenotypes": "bids"})])
def test_bids_sessions_files(data, options):
    write("bids/data.csv", "id,lh_cuneus_area,lh_insula_area sub-a_ses-1,1,9 sub-a_ses-2,2,9 sub-b_ses-1,3,9")
    write("bids/participants.tsv", "participant_id\tsex sub-a\tF sub-b\tM")
    write("bids/sub-a/sub-a_sessions.tsv", "session_id\tage ses-1\t60 ses-2\t89+")
    write("bids/sub-b/sub-b_sessions.tsv", "session_id\tage ses-1\t50")
    dataset = read(data, repeated="last", **options)
    assert ages(dataset) == {2: 89, 3: 50} and list(dataset.column("sex").values()) == ["F", "M"]
    assert read(data, select=["session_id=ses-2"], **options).ids == ["sub-a_ses-2"]


@pytest.mark.parametrize(
    ("scans", "table", "words"),
    [
        ("sub-P002 sub-P001", "record_id,study_id,age 1,P002,2 2,P001,1", "--id-column"),
        ("sub-002 sub-001", "record_id,study_id,age 1,002,2 2,001,1", "--id-column"),
        ("01-007 02-008", "id,age 7,1 8,2", "01-, 02-"),
        ("1-23", "id,age 12-3,1", "No id"),
        ("C1 C2", "id,matched_control,age P1,C1,1 P2,C2,2", "No id"),
    ],
)
def test_a_scan_never_takes_another_persons_row(scans, table, words):
    with pytest.raises(DataError, match=words):
        joined(scans, table)


def test_a_column_of_other_peoples_ids_is_not_joined_on():
    assert ages(joined("P1 P2 C1 C2 C3", "id,with,age P1,C1,1 P2,C2,2 P3,C3,3")) == {1: 1, 2: 2}


@pytest.mark.parametrize(
    ("header", "scans", "table", "expected"),
    [
        ("id,wave,visit", "a,1,2 b,1,1", "id,wave,visit,age a,1,1,60 b,1,1,50", {2: 50}),
        ("id,wave,visit", "a,1,2", "id,wave,visit,age a,2,1,70 a,1,2,60", {1: 60}),
        ("id", "a_ses-1_run-2", "id,session,run,age a,1,1,60 a,1,2,61", {1: 61}),
        ("id", "a_ses-1_run-2 b_ses-1_run-1", "id,age a_ses-1_run-1,60 b_ses-1_run-1,50", {2: 50}),
        ("RID,VISCODE", "4,m12", "RID,VISCODE,VISCODE2,age 4,v03,bl,60 4,v11,m12,61", {1: 61}),
        ("id,visit,date", "a,1,2011-03-01", "id,visit,date,age a,bl,2011-03-01,60 a,m12,2012-03-01,61", {1: 60}),
    ],
)
def test_waves_visits_and_runs_must_each_agree(header, scans, table, expected):
    assert ages(joined(scans, table, header)) == expected


def test_one_chosen_visit_does_not_serve_several():
    with pytest.raises(DataError, match="Name them alike"):
        joined("a_ses-1 a_ses-2", "id,visit,age a,baseline,60 a,m12,61", select=["visit=m12"], repeated="first")


@pytest.mark.parametrize("tables", [["people.csv", "table.csv"], ["table.csv", "people.csv"]])
def test_a_table_of_people_never_stands_in_for_a_visits_value(tables):
    joined("a_ses-2 b_ses-2 c_ses-2 d_ses-1", "id,session,age a,1,60 a,2,62 b,1,50 c,1,40 c,2,")
    write("people.csv", "id,age a,60 b,50 c,40 d,30")
    assert ages(read("data.csv", phenotypes=tables)) == {1: 62, 4: 30}


@pytest.mark.parametrize("choice", [{"select": ["event=enrol,mri"]}, {"exclude": ["event=later"]}])
def test_several_chosen_events_make_one_row(choice):
    dataset = joined("1", "record_id,event,sex,age 1,enrol,F, 1,mri,,61 1,later,,63", **choice)
    assert (dataset.column("sex"), ages(dataset)) == ({"1": "F"}, {1: 61})


@pytest.mark.parametrize(
    "visits",
    ["day_10 week_2 month_6 year_1", "6_month_follow_up 2_year_follow_up", "screening baseline v2", "pre mid post fu"],
)
def test_first_and_last_follow_time(visits):
    scans = " ".join(f"a,{visit}" for visit in reversed(visits.split()))
    found = [ages(joined(scans, "id,age a,1", "id,visit", repeated=rule)) for rule in ("first", "last")]
    assert found == [{len(visits.split()): 1}, {1: 1}]


def test_hemispheres_of_two_visits_are_not_one_scan():
    for side, session in (("lh", 1), ("rh", 2)):
        write(f"{side}.csv", f"id,{side}_cuneus_area,{side}_insula_area a_ses-{session},1,2 b_ses-1,1,2")
    assert read(".", select=["visit=ses-1"]).hemispheres["rh"].ids == ("b_ses-1",)
    write("ages.csv", "id,session,age a,1,60 a,2,70 b,1,50")
    with pytest.raises(DataError, match="differ in 'age'"):
        read(".", repeated="first").column("age")
