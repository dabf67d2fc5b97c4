import pytest

from fedcbt_secure import Sites, read
from fedcbt_secure.errors import DataError


@pytest.fixture
def joined(tmp_path):
    def join(ids, phenotypes, **options):
        (tmp_path / "data.csv").write_text(
            "id,lh_cuneus_area,lh_insula_area\n" + "".join(f"{each},1,2\n" for each in ids)
        )
        (tmp_path / "people.tsv").write_text(phenotypes.replace(" ", "\t"))
        return read(tmp_path / "data.csv", phenotypes=tmp_path / "people.tsv", **options)

    return join


@pytest.mark.parametrize(
    "ids", [["101", "102"], ["sub-101", "sub-0102"], ["Pitt_0000101", "NYU_0000102"], ["101.0", "sub-102_ses-1"]]
)
def test_ids_match_across_spellings(joined, ids):
    dataset = joined(ids, "participant_id dx\nsub-102 b\nsub-103 c\nsub-101 a\n")
    assert dataset.column("DX") == dict(zip(ids, "ab", strict=True)) and "2 of 2" in dataset.findings.notes[0]


@pytest.mark.parametrize(
    ("ids", "phenotypes", "words"),
    [
        (["PX012", "HC012"], "id dx\n12 a\n", "ambiguous"),
        (["1", "2"], "id dx\n1 a\n1 b\n2 c\n", "ambiguous"),
        (["1", "2"], "SUB_ID FILE_ID dx\n1 2 a\n2 1 b\n", "ambiguous"),
        (["PX012"], "id dx\nHC012 a\n", "No id"),
    ],
)
def test_a_doubtful_join_is_an_error(joined, ids, phenotypes, words):
    with pytest.raises(DataError, match=words):
        joined(ids, phenotypes)


PEOPLE = "id dx site drug\na 1 X none\nb 2.0 x yes\nc 2 Y none\nd n/a Y none\n"


def test_selection_and_groups_follow_the_codes_given(joined):
    assert joined("abcd", PEOPLE, select={"drug": ["none"]}, exclude={"dx": ["1"]}).ids == ["c", "d"]
    dataset = joined("abcd", PEOPLE)
    assert {key.name: each.ids for key, each in dataset.populations("dx").items()} == {
        "dx_1-lh": ("a",),
        "dx_2-lh": ("b", "c"),
    }
    assert dataset.findings.left_out == {"in no group by dx": ["d"]}
    for groups, words in (({"asd": ["-1"]}, "Its values are 1, 2"), ({"a": ["1"], "b": ["1", "2"]}, "one group only")):
        with pytest.raises(DataError, match=words):
            dataset.populations("dx", groups)


def test_small_sites_are_named_and_left_out(joined):
    dataset = joined("abc", PEOPLE)
    sites = Sites.by_site(dataset, dataset.populations(), "site", 2)
    assert list(sites.holdings) == ["X"] and dataset.findings.notes[-1].endswith(": Y.")
