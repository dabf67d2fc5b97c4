"""Hospitals that differ in views and groups: cards, cohorts, and what each hospital refuses."""

import itertools
from pathlib import Path

import msgspec
import pytest
from consortia import sites_holding
from helpers import table_of
from hypothesis import given
from hypothesis import strategies as st
from pilot import free_port

from fedcbt_secure import Settings, audit, evaluate, simulate, synthetic_hospitals
from fedcbt_secure.analyses.size import least_subjects
from fedcbt_secure.analyses.study_file import read_study, write_study
from fedcbt_secure.core.coverage import Coverage
from fedcbt_secure.core.keys import read_card
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.policy import Policy
from fedcbt_secure.errors import DataError, SettingsError
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.nodes.hospital import Hospital

ALL, FIRST, CASES, CONTROLS = (), ("a",), ("case",), ("control",)
NEW = [
    "--coordinator=lead.card",
    "--atlas=desikan",
    "--views=thickness,area",
    "--groups=asd,control",
    "--no-dp",
    "--out=s.toml",
]


def local_study(*holdings, cohorts=None, unprotected=False, **settings):
    sites = sites_holding(*holdings)
    return LocalStudy(sites, Settings(**settings), cohorts=cohorts, least_subjects=4, unprotected=unprotected)


def real_hospital(local, name, data=None, study=None, ledger=None, **policy):
    data = data or {
        each.name: group.panels[0]
        for each, group in zip(local.study.populations, local.hospitals[name].groups, strict=True)
    }
    policy = Policy(least_subjects=4, **policy)
    return Hospital(study or local.study, local.keys[name], data, policy, ledger or Ledger(None), no_dp=True)


def test_cards_say_what_is_held_and_study_new_forms_cohorts_or_says_why_not(fedcbt):
    for name in ("lead", *"abcd"):
        fedcbt("keygen", name)
    for name in "efg":
        fedcbt("keygen", name, "--views", "ThickAvg,meancurv")
    before = read_card(Path("d.card"))
    assert "no counts" in fedcbt("card", "d.card", "--groups", "control")
    assert read_card(Path("d.card")) == before.holding([], ["control"])
    cards = [f"{name}.card" for name in "aebfcgd"]

    assert "only b, c hold area of asd" in fedcbt("study", "new", *cards, *NEW, "--holds", "a=thickness", fails=True)
    assert "either a view or a group" in fedcbt("study", "new", *cards, *NEW, "--holds", "a=depth", fails=True)
    by_hand = ["--cohort", "a,b,d", "--cohort", "c,e,f,g"]
    assert "In the cohort a, b, d, only a, b hold asd" in fedcbt("study", "new", *cards, *NEW, *by_hand, fails=True)
    assert not Path("s.toml").exists()

    assert "e, f, g hold thickness." in fedcbt("study", "new", *cards, *NEW)
    study = read_study(Path("s.toml"))
    assert sorted(map(sorted, study.cohorts)) == [list("abcd"), list("efg")]
    assert [study.hospitals[place].views for place in (0, 1)] == [(), ("thickness",)]
    sheet = " ".join(fedcbt("study", "show", "s.toml").split())
    assert "d holds all views of control." in sheet and "differ by one hospital alone: d." in sheet
    assert f"{least_subjects(study)} subjects" in sheet

    Path("e.card").write_text(Path("e.card").read_text().replace("meancurv", "area"))
    assert "damaged, or was edited" in fedcbt("study", "new", *cards, *NEW, "--overwrite", fails=True)


def test_a_card_takes_its_views_from_data_and_nothing_else(fedcbt):
    (subjects,) = synthetic_hospitals(1, 37, views=2)
    table_of(subjects).to_csv("own.csv", index=False)
    fedcbt("keygen", "a")
    fedcbt("card", "a.card", "--like", "own.csv")
    assert read_card(Path("a.card")).views == subjects.views
    assert Path("a.card").read_text().count("\n") == 9


def test_a_hospital_reads_only_what_the_study_lists_for_it(fedcbt):
    for name in ("lead", *"abcd"):
        fedcbt("keygen", name)
    fedcbt("study", "new", *(f"{name}.card" for name in "abcd"), *NEW, "--hemisphere=lh", "--holds=d=control,thickness")
    table = table_of(*synthetic_hospitals(1, 12, views=1)).assign(dx=2)
    table.to_csv("own.csv", index=False)

    def check(name, *groups):
        nowhere = ["--check", "--connect", f"127.0.0.1:{free_port()}", "--wait", "0.1", "--no-dp"]
        options = ["--key", f"{name}.key", "--group-column", "dx", *(f"--group={each}" for each in groups), *nowhere]
        return fedcbt("hospital", "s.toml", "own.csv", *options, fails=True)

    assert "no view 'area'" in check("a", "asd=1", "control=2")
    assert "listed for this hospital are: control" in check("d", "asd=1", "control=2")
    assert "coordinator" in check("d", "control=2")


HOLDINGS = st.tuples(*(st.sampled_from([(a,), (b,), (a, b), (a, b)]) for a, b in ("vw", "gh")))


@given(st.lists(HOLDINGS, min_size=3, max_size=24))
def test_cohorts_are_found_whenever_any_exist(holdings):
    views, groups = ({str(place): own for place, own in enumerate(each)} for each in zip(*holdings, strict=True))
    coverage = Coverage(("v", "w"), ("g", "h"), (("g", "h"),), views, groups)

    def counts(names):
        parts = itertools.product(["", "v", "w"], ["", "g", "h", "gh"])
        return [sum({*v} <= {*views[name]} and {*g} <= {*groups[name]} for name in names) for v, g in parts]

    if min(counts(views)) < 3:
        with pytest.raises(SettingsError, match="No cohorts can be formed"):
            coverage.require_holders()
        return
    coverage.require_holders()
    cohorts = coverage.cohorts(3)
    assert sorted(itertools.chain(*cohorts)) == sorted(views)
    assert not {1, 2} & {count for cohort in cohorts for count in counts(cohort)}


EXPOSING = {
    "b": ([(ALL, ALL)] * 2 + [(FIRST, ALL)], {}),
    "case": ([(ALL, ALL)] * 2 + [(ALL, CONTROLS)], {}),
    "b of case": ([(ALL, ALL)] * 2 + [(FIRST, ALL), (ALL, CONTROLS)], {}),
    "both case and control": ([(ALL, ALL)] * 2 + [(ALL, CASES), (ALL, CONTROLS)], {"contrasts": ["case-control"]}),
}


@pytest.mark.parametrize("what", EXPOSING)
@pytest.mark.parametrize("epsilon", [None, 4])
def test_a_forced_file_is_refused_at_every_hospital(what, epsilon, tmp_path):
    holdings, settings = EXPOSING[what]
    names = [f"site-{place}" for place in range(len(holdings) + 3)]
    cohorts = [names[:-3], names[-3:]]
    local = local_study(*holdings, *[(ALL, ALL)] * 3, cohorts=cohorts, unprotected=True, epsilon=epsilon, **settings)
    write_study(tmp_path / "s.toml", local.study)
    for attempt in (lambda: read_study(tmp_path / "s.toml"), lambda: real_hospital(local, "site-0")):
        with pytest.raises(SettingsError, match=f"only site-0, site-1 hold {what}\\."):
            attempt()


def test_a_policy_counts_the_real_holders():
    local = local_study(*[(ALL, ALL)] * 3, (FIRST, ALL))
    real_hospital(local, "site-0")
    with pytest.raises(SettingsError, match="by at least 4"):
        real_hospital(local, "site-0", least_cohort=4)


def test_a_hospital_that_holds_less_than_it_declared_is_refused():
    local = local_study(*[(ALL, ALL)] * 4)
    for lacking, message in (((FIRST, ALL), "it lacks b"), ((ALL, CONTROLS), "no subject in the population 'case'")):
        with pytest.raises(DataError, match=message):
            real_hospital(local, "site-0", sites_holding(lacking, *[(ALL, ALL)] * 3).holdings["site-0"])


def test_the_same_hospitals_holding_less_are_another_cohort_in_the_ledger():
    local, ledger = local_study(*[(ALL, ALL)] * 4), Ledger(None)
    ledger.enter(*real_hospital(local, "site-0", ledger=ledger)._admission)
    *others, last = local.study.hospitals
    again = msgspec.structs.replace(local.study, id="again")
    real_hospital(local, "site-0", study=again, ledger=ledger)
    fewer = msgspec.structs.replace(again, hospitals=(*others, last.holding(FIRST)))
    assert fewer.fingerprint != again.fingerprint
    with pytest.raises(SettingsError, match=r"another cohort.*site-3 \(a\)"):
        real_hospital(local, "site-0", study=fewer, ledger=ledger)


@pytest.mark.parametrize("subjects, is_enough", [(10, False), (20, True)])
def test_the_size_rule_counts_those_who_have_each_view(subjects, is_enough):
    """Seven hospitals have enough cases together, but the three with both views must, too."""
    sites = sites_holding(*[(ALL, ALL)] * 3, *[(FIRST, ALL)] * 4, subjects=subjects, regions=8)
    local = LocalStudy(sites, Settings(method="direct"), cohorts=[list(sites.holdings)], least_subjects=4)
    assert sum(map(len, sites.parts())) > least_subjects(local.study)
    assert local.run_unmasked().results["size"] == is_enough


def test_what_cannot_keep_the_rule_is_refused_with_the_reason():
    holdings = [(ALL, ALL)] * 3 + [(FIRST, ALL)]
    with pytest.raises(SettingsError, match="may lack single hospitals"):
        local_study(*holdings, protocol="double-mask", epsilon=4)
    with pytest.raises(DataError, match="cross-validation needs the same"):
        evaluate(sites_holding(*holdings))
    with pytest.raises(DataError, match="trade-off needs the same"):
        audit(sites_holding(*holdings), parts=["tradeoff"])


def test_views_without_names_and_hemispheres_cannot_be_left_out():
    graphs = [each.graphs() for each in synthetic_hospitals(4, 12, regions=5, views=2)]
    with pytest.raises(DataError, match=r"At hospital-4: .* lacks view 2"):
        simulate([*graphs[:3], graphs[3][..., :1]])
    with pytest.raises(DataError, match="At hospital-4: It holds left, but others hold left, right"):
        simulate([*({"left": each, "right": each + 1} for each in graphs[:3]), {"left": graphs[3]}])
