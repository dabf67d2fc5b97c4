from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest
from lifespan import DECLARED, hospital, hospitals, table_of
from pilot import Pilot

from fedcbt_secure import FedCBTError, Settings, Sites, read, score, score_saved, simulate
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.results.folder import read_norms, write_result
from fedcbt_secure.results.norms import NORMS, OWN_OFFSETS, write_own_offsets
from fedcbt_secure.results.records import result_of

REGIONS = 8


@pytest.fixture(scope="module")
def local():
    settings = Settings(norms=True, method="direct", covariates=["age", "sex"], outcomes=["ventricles"], **DECLARED)
    held = {f"site-{site}": hospital(site, 70, REGIONS) for site in (1, 2, 5, 6)}  # nobody is over 65
    local = LocalStudy(Sites.of(held), settings)
    return local, local.run()


@pytest.fixture
def result(local, tmp_path):
    write_result(result_of(local[0].study, local[1]), tmp_path / "result")
    return tmp_path / "result"


def written(path, *sites, count=3, seed=1, **columns):
    parts = (table_of(hospital(site, count, REGIONS, seed=seed)).assign(site=f"at {site}") for site in sites)
    pd.concat(parts).assign(**columns).to_csv(path, index=False)
    return path


def test_the_command_and_the_api_give_the_same_and_mark_it(fedcbt, local, result, tmp_path):
    written("patients.csv", 1, 2), written("controls.csv", 1, count=30, seed=2)
    said = fedcbt(
        "score", result, "patients.csv", "--reference", "controls.csv", "--site-column", "site", "--out", "out"
    )
    assert "the site at 1, by 30 controls" in said and "nobody from the site at 2" in said and "Not for sending" in said
    table = pd.read_csv("out/scores.csv", keep_default_na=False)
    assert list(table) == ["subject", "hemisphere", "view", "region", "value", "expected", "z", "centile"]
    in_memory = result_of(local[0].study, local[1])
    scores = score(in_memory, read("patients.csv"), reference="controls.csv", site_column="site")
    pd.testing.assert_frame_equal(table, scores.table, check_dtype=False)
    pd.testing.assert_frame_equal(pd.read_csv("out/summary.csv"), scores.summary, check_dtype=False)
    assert len(table) == 6 * (2 * REGIONS + 1) and ((table.z > 0) == (table.value > table.expected)).all()
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "out").iterdir()} == {0}
    alone = score(result, hospital(1, 3, REGIONS, seed=1), reference=hospital(1, 30, REGIONS, seed=2))
    assert np.allclose(alone.table.z, table.z[: len(alone.table)])
    assert "must not be among" in fedcbt("score", result, "patients.csv", "--out", result / "scores", fails=True)


def test_repeated_scans_are_averaged_as_the_study_declares(fedcbt, tmp_path):
    """Undeclared, a score of one digit would be taken for a category that changed."""
    held = {f"site-{site}": hospital(site, 70, REGIONS) for site in (1, 2, 5)}
    held = {
        name: replace(each, covariates={**each.covariates, "score": tuple("1234567" * 10)})
        for name, each in held.items()
    }
    settings = Settings(norms=True, method="direct", covariates=["age", "score"], ranges=["age=0:120", "score=0:9"])
    local = LocalStudy(Sites.of(held), settings)
    write_result(result_of(local.study, local.run_unmasked()), tmp_path / "result")
    once = table_of(hospital(1, 2, REGIONS, seed=1))
    once.assign(score=2.5).to_csv("once.csv", index=False)
    pd.concat([once.assign(score=2), once.assign(score=3)]).to_csv("twice.csv", index=False)
    for name in ("once", "twice"):
        fedcbt("score", "result", f"{name}.csv", "--repeated", "mean", "--out", name)
    pd.testing.assert_frame_equal(pd.read_csv("twice/scores.csv"), pd.read_csv("once/scores.csv"))


def test_a_hospitals_folder_scores_with_its_own_offsets(local, result):
    (local, outcome), people = local, hospital(2, 5, REGIONS, seed=1)
    assert not (result / OWN_OFFSETS).exists() and "No controls" in score(result, people).notes[-1]
    write_own_offsets(result, "site-2", outcome.results["norms"], local.hospitals["site-2"].gate.subjects)
    own, given = score(result, people), score(result, people, reference=hospital(2, 70, REGIONS))
    assert "site-2, by its 70" in own.notes[-1] and np.allclose(own.deviations.z, given.deviations.z)


def test_a_patients_page_keeps_text_as_text_and_names_an_age_that_the_study_did_not_see(fedcbt, result, tmp_path):
    written("patient.csv", 1, count=1, subject="=<b>../x,y", age=95, lh_cuneus_thickness=1.0)
    assert "extrapolated: =<b>../x,y" in fedcbt("score", result, "patient.csv", "--out", "out")
    (page,) = (path.read_text() for path in (tmp_path / "out" / "pages").iterdir())
    assert "&lt;b&gt;" in page and "<b>" not in page and page.count("<img") == 2
    assert all(words in page for words in ("For research only", "most is left cuneus thickness", "extrapolated"))
    assert set(pd.read_csv("out/scores.csv").subject) == {"'=<b>../x,y"}
    written("others.csv", 1, count=9)
    fedcbt("score", result, "others.csv", "--out", "out", "--overwrite")
    assert not list((tmp_path / "out" / "pages").iterdir())
    assert "no subject 'x'" in fedcbt("score", result, "others.csv", "--out", "more", "--page", "x", fails=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda part: {"atlas": "dkt"}, "dkt atlas"),
        (lambda part: {"hemisphere": "rh"}, "hemisphere lh, and the data of rh"),
        (lambda part: {"values": part.values * [[0.1], [1]]}, "'thickness' are 0.1"),
        (lambda part: {"views": ("depth", "height")}, "views differ"),
        (lambda part: {"outcomes": {"ventricles": part.outcomes["ventricles"] / 1000}}, "outcome 'ventricles'"),
        (lambda part: {"covariates": {"sex": part.covariates["sex"]}}, "--covariate age=COLUMN"),
        (lambda part: {"covariates": part.covariates | {"age": ("300",) * 3}}, "from 5 to 90 years"),
        (lambda part: {"covariates": part.covariates | {"sex": ("1",) * 3}}, "--code sex"),
        (lambda part: {"values": part.edges(), "morphological": False, "outcomes": {}}, "not matrices"),
    ],
)
def test_other_data_is_refused(result, changes, message):
    people = hospital(1, 3, REGIONS)
    other = replace(people, **changes(people))
    with pytest.raises(FedCBTError, match=message):
        score(result, other)
    with pytest.raises(FedCBTError, match=message):
        score(result, people, reference=other)


def test_a_person_with_fewer_views_and_no_outcome_is_scored_on_the_rest(result):
    people = hospital(1, 3, REGIONS)
    fewer = replace(people.narrowed(list(range(REGIONS))[::-1], [1]), outcomes={})
    assert np.array_equal(score(result, fewer).table.z, score(result, people).table.query("view == 'area'").z)


def test_stored_norms_are_checked(local, result):
    pd.testing.assert_frame_equal(read_norms(result).centiles(), result_of(local[0].study, local[1]).norms.centiles())
    content = (result / NORMS).read_bytes()
    (result / NORMS).write_bytes(content[:2000] + bytes([content[2000] ^ 1]) + content[2001:])
    with pytest.raises(FedCBTError, match="changed after the study"):
        score(result, hospital(1, 3, REGIONS))
    later = result_of(local[0].study, local[1])
    about = msgspec.structs.replace(later.norms.about, format=2)
    write_result(replace(later, norms=replace(later.norms, about=about)), result)
    with pytest.raises(FedCBTError, match="format 2"):
        read_norms(result)


def test_the_report_and_the_exports_have_the_curves(fedcbt, result, tmp_path):
    fedcbt("report", result)
    assert "at several ages" in (result / "report.html").read_text() and (result / "figures" / "norms.svg").exists()
    fedcbt("export", result, "--format", "norms", "--out", "files")
    exported = pd.read_csv("files/norms.centiles.csv").query("sex == 'M'")
    assert np.allclose(exported["centile_75"], read_norms(result).centiles(covariates={"sex": "M"})["centile_75"])
    assert len(list((tmp_path / "files").glob("*.age-*.csv"))) == 4


def test_templates_alone_give_the_distance_to_each_groups(tmp_path):
    def thinned(part):
        return replace(part, values=part.values * (1 - 0.3 * (np.arange(REGIONS) < 3)))

    held = zip(hospitals(3, 20, REGIONS).values(), hospitals(3, 20, REGIONS, seed=1).values(), strict=True)
    held = [{PopulationKey("case"): thinned(cases), PopulationKey("control"): controls} for cases, controls in held]
    result, people = simulate(held, method="direct"), hospital(0, 20, REGIONS, seed=2)
    scores = score(result, people, out=tmp_path / "out")
    assert scores.table is None and (scores.summary.distance_control < scores.summary.distance_case).mean() > 0.9
    gaps = people.graphs() / result["case"].divisors - result["case"].template[..., None]
    assert np.allclose(scores.summary.distance_case, np.linalg.norm(gaps, axis=(1, 2)).mean(axis=1), atol=1e-3)
    with pytest.raises(FedCBTError, match="need norms"):
        score(result, people, reference=people)


def test_a_template_is_not_judged_on_one_subject(result):
    with pytest.raises(FedCBTError, match="use `fedcbt score`"):
        score_saved(result, [hospital(1, 1, REGIONS)])


def test_only_a_hospitals_own_folder_gets_its_offsets(tmp_path, monkeypatch):
    settings = {
        "norms": True,
        "method": "direct",
        "covariates": ["age", "sex"],
        "epsilon": 8,
        "reply_interval": 0,
        "norms_on": "edges",
    }
    with Pilot(tmp_path, subjects=60, regions=4, **settings, **DECLARED) as pilot:
        for site, name in enumerate(pilot.names):
            people = hospital(4 * site, 60, 4)
            table = pd.DataFrame({"subject": pilot.data[site].ids, **people.covariates})
            table.to_csv(tmp_path / f"{name}.csv", index=False)
            pilot.options[name] += ["--phenotypes", f"{name}.csv", "--covariate", "age", "--covariate", "sex"]
        monkeypatch.chdir(tmp_path)
        pilot.run_in_threads(monkeypatch)
    offsets = {path.parent.name: path.read_text() for path in tmp_path.glob(f"*/{OWN_OFFSETS}")}
    assert offsets.keys() == set(pilot.names) and len(set(offsets.values())) == 3
    assert len(list(tmp_path.glob(f"*/{NORMS}"))) == 4
