from pathlib import Path

import msgspec
import pytest

from fedcbt_secure import Settings, synthetic_hospitals
from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.core.admission import admitted
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.policy import Policy
from fedcbt_secure.errors import SettingsError

FIRST = "--coordinator lead.card --atlas dkt --views thickness,area --hemisphere lh --name pilot --out old.toml"


@pytest.fixture
def follow(fedcbt):
    """Writes a study of a to f, and one that follows it. Returns both, and what was said."""
    for name in ("lead", *"abcdefghi"):
        fedcbt("keygen", name)

    def run(change, first="--no-dp", fails=False):
        fedcbt("study", "new", *(f"{name}.card" for name in "abcdef"), *f"{FIRST} {first} --overwrite".split())
        said = fedcbt("study", "new", *f"{change} --from old.toml --out new.toml --overwrite".split(), fails=fails)
        return said if fails else (read_study(Path("old.toml")), read_study(Path("new.toml")), said)

    return run


def cohorts(study):
    return ["".join(cohort) for cohort in study.cohorts]


def test_a_study_whose_analyses_have_other_versions_can_be_followed(follow, fedcbt):
    follow("")
    Path("old.toml").write_text(Path("old.toml").read_text().replace("template = 1", "template = 0"))
    assert "study new --from" in fedcbt("study", "show", "old.toml", fails=True)
    fedcbt("study", "new", "--from", "old.toml", "--out", "newer.toml")
    assert read_study(Path("newer.toml")).cohorts == read_study(Path("new.toml")).cohorts


def test_everything_is_kept_but_the_id(follow):
    first = "--epsilon 2 --groups x,y --contrast x-y --range age=5:90 --purpose Why --skip-region insula --seed 3"
    first += " --address 127.0.0.1:20001"
    old, new, said = follow("", first)
    assert new.id != old.id and msgspec.structs.replace(new, id=old.id) == old
    assert "must also pass" not in said and "together spend epsilon 4" in said


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("--epsilon 4", ["abc", "def"]),
        ("g.card", ["def", "abcg"]),
        ("g.card h.card i.card", ["abc", "def", "ghi"]),
        ("--without b", ["defac"]),
        ("g.card --without b", ["def", "acg"]),
        ("--epsilon 4 --colluders 3", ["abcdef"]),
        ("g.card h.card i.card --holds g=thickness", ["def", "abcghi"]),
        ("--holds a=area --holds b=area --holds c=area", ["abc", "def"]),
        ("--cohort a,b,d --cohort c,e,f", ["abd", "cef"]),
        ("--holdout 0.2", ["abc", "def"]),
        ("--groups x,y", ["abc", "def"]),
    ],
)
def test_the_lead_is_told_exactly_whose_ledger_will_ask(follow, change, expected):
    old, new, said = follow(change)
    assert cohorts(new) == expected
    told = {name for line in said.splitlines() if "must also" in line for name in line.split(" must")[0].split(", ")}
    assert told == {name for name in new.names if name in old.names and ledger_objects(name, old, new)}


def ledger_objects(name, old, new):
    (subjects,), ledger = synthetic_hospitals(1, 40, regions=31, views=2), Ledger(None)
    subjects = type(subjects)(subjects.values, True, old.populations[0].regions, old.views, subjects.ids)

    def entry(study):
        count = len(study.populations)
        own = subjects.narrowed(list(range(31)), list(map(old.views.index, study.coverage.views_of[name])))
        data = {each.name: own.take(slice(at, None, count)) for at, each in enumerate(study.populations)}
        return admitted(study, name, Policy(), data)[1]

    ledger.enter(entry(old), Policy().cap, allow_change=False)
    try:
        ledger.check(entry(new), Policy().cap, allow_change=False)
    except SettingsError as fault:
        return "--allow-change" in str(fault)
    return False


def test_a_pilot_followed_by_dp_is_told_what_one_cohort_would_gain(follow):
    _, new, said = follow("--epsilon 4 --name main")
    assert (new.name, new.settings) == ("main", Settings(epsilon=4))
    assert "epsilon: 4.0 (was not set)" in said and "63%" in said and "--cohort a,b,c,d,e,f" in said


def test_what_hospitals_hold_is_kept(follow):
    old, new, said = follow("g.card", "--no-dp --holds a=area --holds b=area --holds c=area")
    assert new.hospitals[:6] == old.hospitals and cohorts(new) == ["abc", "defg"] and "d, e, f must also" in said


def test_a_new_key_changes_its_cohort(follow, fedcbt):
    fedcbt("keygen", "a", "--out", "again")
    old, new, said = follow("again/a.card")
    assert new.cohorts == old.cohorts and new.identities["a"] != old.identities["a"]
    assert "b, c must also pass --allow-change" in said and "new key" in said


def test_settings_go_with_what_they_belong_to(follow):
    first = "--epsilon 2 --delta 1e-6 --protocol double-mask"
    assert follow("--no-dp --protocol pairwise", first)[1].settings == Settings()
    first = "--no-dp --harmonise --covariates sex,hand --levels sex=F,M --levels hand=L,R --holdout 0.2"
    assert follow("--epsilon 4 --no-harmonise --reset holdout,covariates", first)[1].settings == Settings(epsilon=4)
    assert follow("--covariates sex", first)[1].settings.levels == ("sex=F,M",)
    assert follow("--levels hand=L,R,A", first)[1].settings.levels == ("sex=F,M", "hand=L,R,A")


def test_the_layout_changes_only_where_asked(follow):
    old, new, _ = follow("--views ThickAvg --skip-region cuneus", "--no-dp --skip-region insula")
    assert new.views == ("thickness",) and set(old.populations[0].regions) - set(new.populations[0].regions) == {
        "cuneus"
    }
    _, new, _ = follow("--atlas destrieux")
    assert (new.views, [len(each.regions) for each in new.populations]) == (old.views, [74])


@pytest.mark.parametrize("change", ["--hemisphere rh", "--hemisphere whole", "--atlas dkt", "--views area"])
def test_a_skipped_region_stays_out(follow, change):
    follow(change, "--no-dp --skip-region insula")
    assert "insula" not in Path("new.toml").read_text() and "cuneus" in Path("new.toml").read_text()


def test_a_skipped_region_comes_back_when_asked(follow):
    assert "insula" in follow("--reset skip-region", "--no-dp --skip-region insula")[1].populations[0].regions


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--without z", "has no 'z'"),
        ("--without a,b,c,d", "at least three"),
        ("--without a,b,c,d,e,f", "hospitals"),
        ("a.card --without a", "named twice"),
        ("--reset holdot", "holdout"),
        ("--reset epsilon", "--no-dp"),
        ("--skip-region nowhere", "no region 'nowhere'"),
        ("--delta 1e-6", "no effect without DP"),
    ],
)
def test_wrong_changes_are_explained(follow, change, message):
    assert message in follow(change, fails=True)


def test_the_earlier_file_is_never_replaced_and_a_first_study_needs_its_cards(follow, fedcbt):
    follow("")
    assert "Choose another" in fedcbt(
        "study", "new", "--from", "old.toml", "--out", "old.toml", "--overwrite", fails=True
    )
    assert "--coordinator CARD" in fedcbt("study", "new", "--no-dp", "--out", "x.toml", fails=True)
