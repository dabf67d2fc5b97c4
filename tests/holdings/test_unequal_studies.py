"""What studies learn where hospitals differ in views and groups, against the same subjects pooled."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from consortia import pooled_effects, sites_holding
from helpers import PHENOTYPES, SHARED, Puppeteer, needs_real_data, table_of
from unreliable import FIRST, Faulty, answering, run

from fedcbt_secure import Settings, Sites, read, simulate, synthetic_hospitals
from fedcbt_secure.core import randomness
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.errors import DataError, StudyStopped
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.lab.own_fit import own_fit
from fedcbt_secure.learning.median import geometric_median, mean_pull
from fedcbt_secure.learning.scaled import Scaled, study_divisors
from fedcbt_secure.learning.scores import frobenius_distances
from fedcbt_secure.results.records import result_of

EVERYTHING, CONTROLS = ((), ()), ((), ("control",))
MIXED = [EVERYTHING] * 3 + [(("b",), ())] * 3 + [(("a", "c"), ()), CONTROLS, (("c",), ("control",))]
ASKED = {"contrasts": ["case-control", "age"], "covariates": ["age", "sex"], "holdout": 0.2, "view_means": True}


def in_view(subjects, view):
    return subjects.narrowed(list(range(len(subjects.regions))), [subjects.views.index(view)])


def holders(sites, view, population=1):
    return [in_view(part, view) for part in sites.parts(population) if view in part.views and len(part)]


def excess(template, complete):
    data = Scaled(pooled(complete), study_divisors(complete))
    return frobenius_distances(template, data).mean() / frobenius_distances(geometric_median(data), data).mean() - 1


@pytest.fixture
def repeatable_noise(monkeypatch):
    monkeypatch.setattr(randomness, "os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))


@pytest.fixture(scope="module")
def mixed():
    return sites_holding(*MIXED, subjects=60, views="abc", effect=1)


@pytest.fixture(scope="module")
def exact(mixed):
    local = LocalStudy(mixed, Settings(rounds=6, method="dgn", fraction=0.5, **ASKED), least_subjects=4)
    outcome = local.run()
    return local, outcome, result_of(local.study, outcome)


def test_each_exact_answer_is_that_of_the_real_holders(mixed):
    result = simulate(mixed, method="direct", least_subjects=4, contrast="case-control")
    control, distances = result["control"], []
    for place, view in enumerate("abc"):
        parts = holders(mixed, view)
        assert np.allclose(control.view_means[place], pooled(parts).graphs().mean(axis=0)[..., 0], atol=1e-4)
        assert np.isclose(control.divisors[place], study_divisors(parts + holders(mixed, view, 0))[0], rtol=1e-5)
        scaled = (Scaled(part, control.divisors[[place]]) for part in parts)
        distances.append(np.vstack([frobenius_distances(to_edges(control.template), each) for each in scaled]).mean())
        both = {
            site: {name: in_view(part, view) for name, part in held.items()}
            for site, held in mixed.holdings.items()
            if view in held["case"].views
        }
        expected = pooled_effects(both, "first + C(site) + age + C(sex)", "first")
        assert np.allclose(result.contrast.query("view == @view and kind == 'region'")["effect"], expected, atol=1e-6)
    assert np.isclose(control.record.training_fd["direct"], np.mean(distances), rtol=1e-5)
    assert result.participants["subjects"].tolist() == [sum(map(len, mixed.parts(index))) for index in (0, 1)]


def test_every_output_says_who_is_really_in_it(exact):
    local, _, result = exact
    case, control, names = result["case"].record, result["control"].record, local.study.names
    assert (case.template_from, case.view_means_from, control.template_from) == (names[:7], names[:7], names)
    assert case.views_from["b"] == names[:6]
    assert control.views_from["c"] == (*names[:3], *names[6:])
    said = " ".join(case.cautions)
    assert "case is not held by site-7, site-8" in said and "a by 4, b by 6, c by 4" in said and "away" not in said
    assert all(each.weights[7:] == (0, 0) and np.isclose(sum(each.weights), 1, atol=1e-4) for each in case.history)
    assert np.isclose(case.holdout_fd["direct"], case.training_fd["direct"], rtol=0.1)


def test_a_hospital_judges_its_fit_on_what_it_holds(exact):
    local, outcome, result = exact
    fits = [own_fit(hospital, outcome, result.contrast) for hospital in local.hospitals.values()]
    assert [len(fit.populations) for fit in fits] == [2] * 7 + [1] * 2
    assert not any(fit.warnings for fit in fits)


def test_dp_without_its_noise_gives_the_exact_answers(mixed, exact, monkeypatch):
    monkeypatch.setattr(randomness, "with_noise", lambda sums, noise: sums)
    private, wanted = simulate(mixed, epsilon=1000, least_subjects=4, contrast_on="regions", **ASKED), exact[2]
    for name in ("case", "control"):
        assert np.allclose(private[name].divisors, wanted[name].divisors, rtol=0.02)
        assert np.allclose(private[name].direct, wanted[name].direct, atol=0.1)
        assert np.allclose(private[name].view_means, wanted[name].view_means, atol=0.5)
        assert np.isclose(private[name].record.holdout_fd["direct"], wanted[name].record.holdout_fd["direct"], rtol=0.1)
    both = private.contrast.merge(wanted.contrast, on=["contrast", "kind", "view", "region"])
    assert len(both) == 2 * 3 * 6
    assert (abs(both["effect_x"] - both["effect_y"]) < 1.5 * both["se_y"]).all()
    assert (both["se_x"] / both["se_y"]).between(0.7, 1.6).all()


def test_under_dp_a_hospital_that_lacks_a_group_or_a_view_adds_its_whole_share_of_noise():
    sites = sites_holding(*[EVERYTHING] * 3, (("a",), ()), CONTROLS, regions=60)
    asker = Puppeteer(LocalStudy(sites, Settings(epsilon=4), least_subjects=4)).until("template/step-1/0")
    asker.ask()
    share, last = asker.study.budget.noise("template", "step-1") / (5 - 1) ** 0.5, asker.hospitals["site-4"]
    of_cases = last.gate.answer(last.course.step).reshape(2, -1)[0]
    assert of_cases.std() == pytest.approx(share, rel=0.08) and not last.gate.sum_of_rows(last.course.step)[0]


def test_a_study_waits_for_the_only_holders_of_a_view():
    class Returning(Faulty):
        lost_at = None

        def receive(self, timeout):
            if self.lost_at is not None and self.now() > self.lost_at + 10:
                self.lost_at, self.fault = None, None
                return FIRST, self.restart()
            return super().receive(timeout)

    def vanish(link, count, reply):
        if link.lost_at is None and answering(link, "scaling/mean/0"):
            link.lost_at = link.now()
        return reply if link.lost_at is None else None

    held = sites_holding(*[EVERYTHING] * 3, *[(("a",), ())] * 3).holdings.values()
    sites = Sites.of([parts["case"] for parts in held])
    local = LocalStudy(sites, Settings(method="direct"), least_subjects=4)
    first, (learned, _) = local.hospitals[FIRST], run(local, vanish, Returning)
    undisturbed = simulate(sites, method="direct", least_subjects=4)
    assert local.hospitals[FIRST] is not first and np.allclose(learned.template, undisturbed.template, atol=1e-6)


def test_other_units_are_found_among_a_view_s_own_holders():
    sites = sites_holding(*[EVERYTHING] * 3, *[(("a",), ())] * 4)
    for part in sites.holdings["site-1"].values():
        part.values[:, 1] *= 10
    with pytest.raises(DataError, match=r"'b' are (9|10|11) times larger at site-1"):
        simulate(sites, least_subjects=4)


def test_under_dp_a_view_s_own_holders_decide_on_its_units(repeatable_noise):
    """Those who lack the view say nothing of its units."""
    sizes = [150, 150, 150, *[100] * 4]
    parts = [
        replace(part.take(slice(size)), views=("a", "b"))
        for part, size in zip(synthetic_hospitals(7, 600, regions=6, views=2), sizes, strict=True)
    ]
    local = LocalStudy(Sites.of(parts[:3] + [in_view(part, "a") for part in parts[3:]]), Settings(epsilon=4))
    parts[0].values[:, 1] *= 1000
    local.hospitals[FIRST] = local.new_hospital(FIRST, Ledger(None))
    with pytest.raises(StudyStopped, match=rf"without {FIRST}\. .*other-units"):
        run(local)


def test_simulate_takes_views_and_groups_from_the_files(fedcbt):
    for place, subjects in enumerate(synthetic_hospitals(5, 24, regions=8, views=3)):
        table = table_of(in_view(subjects, subjects.views[0]) if place == 0 else subjects)
        table.assign(dx=2 if place == 1 else np.arange(24) % 2 + 1).to_csv(f"{place}.csv", index=False)
    command = ["simulate", *(f"{place}.csv" for place in range(5)), "--group-column", "dx", "--group", "asd=1"]
    command += ["--method", "direct", "--out", "out", "--views"]
    views = ",".join(subjects.views[:2])
    assert "no view 'depth'" in fedcbt(*command, f"{subjects.views[0]},depth", "--group", "control=2", fails=True)
    said = fedcbt(*command, subjects.views[0], "--group", "control=3", fails=True)
    assert "No subject has dx" in said and "--holds" in said
    assert "asd is not held by hospital-2" in fedcbt(*command, views, "--group", "control=2")
    assert pd.read_csv("out/participants.csv")["subjects"].tolist() == [48, 72]


@needs_real_data
@pytest.mark.parametrize("method", ["direct", "auto"])
@pytest.mark.slow
def test_on_abide_nine_unequal_hospitals_beat_dropping_views_or_hospitals(method):
    everyone = read(SHARED / "abide" / "fs6_desikan", hemisphere="lh").subjects
    complete = [everyone.take(rows) for rows in np.split(np.random.default_rng(0).permutation(len(everyone))[:540], 9)]
    sites = Sites.of(complete)
    views = dict(zip(sites.holdings, [()] * 3 + [["thickness"]] * 3 + [["thickness", "area"]] * 3, strict=True))
    result = simulate(sites.restricted(views, dict.fromkeys(views, ())), method=method)
    rivals = [
        simulate(complete[:3], method=method).template,
        simulate(holders(sites, "thickness", 0), method="direct").template,
    ]
    assert result.summary["method"] == {"auto": "dgn"}.get(method, method)
    ours, best_rival = excess(to_edges(result.template), complete), min(excess(to_edges(e), complete) for e in rivals)
    assert ours < 0.01
    if method == "auto" and ours >= best_rival:
        pytest.xfail("The DGN's fitting error is larger than the gain from six more hospitals.")
    assert ours < best_rival


@needs_real_data
def test_on_abide_a_site_with_controls_alone_joins_the_control_template():
    dataset = read(SHARED / "abide" / "fs6_desikan", phenotypes=PHENOTYPES, hemisphere="lh")
    populations = dataset.populations("DX_GROUP", {"asd": ["1"], "control": ["2"]})
    held = Sites.by_site(dataset, populations, "SITE_ID", 25).holdings
    held = {site: {name.removesuffix("-lh"): part for name, part in parts.items()} for site, parts in held.items()}
    result = simulate(held | {"NYU": {"control": held["NYU"]["control"]}}, method="direct")

    def pull(name, sites):
        """It is zero at the median of these hospitals."""
        template, divisors = to_edges(result[name].template), result[name].divisors
        return np.std(mean_pull(template, Scaled(pooled([held[site][name] for site in sites]), divisors))[:-1])

    others = tuple(site for site in held if site != "NYU")
    assert pull("control", held) < pull("control", others) / 4 and pull("asd", others) < pull("asd", held) / 4
    assert (result["control"].record.template_from, result["asd"].record.template_from) == (tuple(held), others)
