"""Predictors in whole studies: what they learn, how they are scored, and what is stored."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from scipy import stats

from fedcbt_secure import Settings, Subjects, evaluate, simulate
from fedcbt_secure.errors import DataError, SettingsError, StorageError
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.lab.sites import Sites
from fedcbt_secure.results.folder import read_predictor
from fedcbt_secure.results.records import result_of

EFFECTS = np.random.default_rng(0).normal(size=(6, 2))
UNITS, OFFSETS = np.array([0.1, 300.0]), np.array([25.0, 2000.0]) + [0.4, 900] * np.linspace(0, 1, 6)[:, None]


def people(seed, count=100, shift=0.0, hidden=0.0):
    """Measures in awkward units that follow age, and a group's `shift`."""
    random = np.random.default_rng(seed)
    age = random.uniform(20, 70, count)
    signal = ((age - 45) / 25)[:, None, None] * EFFECTS + shift * EFFECTS[::-1]
    measures = OFFSETS + UNITS * (signal + random.normal(size=(count, 6, 2)))
    measures[random.random(measures.shape) < hidden] = np.nan
    return Subjects.from_measures(measures, ids=[f"s{seed}-{n}" for n in range(count)], covariates={"age": age})


def ages(subjects):
    return np.array(subjects.covariates["age"], float)


def least_squares(hospitals, new):
    def design(subjects):
        return np.column_stack([np.ones(len(subjects)), subjects.values.reshape(len(subjects), -1)])

    fit = np.linalg.lstsq(np.vstack(list(map(design, hospitals))), np.concatenate(list(map(ages, hospitals))))
    return design(new) @ fit[0]


def r_squared(predicted, observed):
    return 1 - np.mean((predicted - observed) ** 2) / observed.var()


def on_holdout(local, predictor, **groups):
    held = {i for each in local.hospitals.values() for group in each.gate.subjects for i in group.among("holdout").ids}
    frames = [predictor.predict(each).assign(group=name, age=ages(each)) for name in groups for each in groups[name]]
    return (frame := pd.concat(frames))[frame.subject.isin(held)]


@pytest.mark.parametrize(
    ("settings", "share"),
    [({}, 0.97), ({"epsilon": 8}, 0.9), ({"model": "graph", "widths": [4], "rounds": 50}, 0.9)],
)
def test_built_in_models_come_near_pooled_least_squares(settings, share):
    hospitals, new = [people(seed, 150) for seed in range(3)], people(9, 1000)
    predicted = simulate(hospitals, predict="age", **settings).predictor.predict(new).prediction
    assert r_squared(predicted, ages(new)) > share * r_squared(least_squares(hospitals, new), ages(new)) > 0.5


def test_inputs_are_standardised_and_scores_are_those_of_the_holdout_despite_missing_cells():
    hospitals = [people(seed, hidden=0.03) for seed in range(3)]
    local = LocalStudy(Sites.of(hospitals), Settings(predict="age", covariates=["age"]))
    predictor = result_of(local.study, local.run_unmasked()).predictor
    values = np.concatenate([each.values for each in hospitals]) / predictor.divisors[:, None]
    features = (values - predictor.centres) / predictor.scales
    assert np.abs(np.nanmean(features, axis=0)).max() < 0.15 and np.abs(np.nanstd(features, axis=0) - 1).max() < 0.15
    held = on_holdout(local, predictor, all=hospitals)
    errors = held.prediction - held.age
    assert predictor.summary.holdout_subjects == len(held)
    assert predictor.scores == pytest.approx(
        {
            "r_squared": r_squared(held.prediction.to_numpy(), held.age.to_numpy()),
            "root_mean_square_error": np.mean(errors**2) ** 0.5,
            "mean_absolute_error": errors.abs().mean(),
            "bias": errors.mean(),
            "calibration_slope": stats.linregress(held.prediction, held.age).slope,
        },
        abs=2e-4,
    )


def test_a_group_is_predicted_with_the_auc_and_calibration_of_the_holdout():
    groups = {"case": [people(n, shift=0.5) for n in range(3)], "control": [people(n) for n in range(3, 6)]}
    sites = Sites.of([{name: each[place] for name, each in groups.items()} for place in range(3)])
    local = LocalStudy(sites, Settings(predict="group"))
    predictor = result_of(local.study, local.run_unmasked()).predictor
    held = on_holdout(local, predictor, **groups)
    cases, controls = (held.probability_case[held.group == name] for name in groups)
    auc = stats.mannwhitneyu(cases, controls).statistic / len(cases) / len(controls)
    assert predictor.scores["auc"] == pytest.approx(auc, abs=0.01) and auc > 0.7
    assert predictor.scores["error_rate"] == pytest.approx(np.mean(held.prediction != held.group), abs=1e-4)
    points = predictor.summary.calibration
    assert min(each.subjects for each in points) >= 10 and sum(each.subjects for each in points) == len(held)
    assert sum(each.subjects * each.observed for each in points) == pytest.approx(len(controls), abs=0.1)


def test_matrices_are_predicted_from_their_edges():
    def as_matrices(subjects):
        return Subjects.from_graphs(subjects.graphs(), covariates=subjects.covariates)

    predictor = simulate([as_matrices(people(seed)) for seed in range(3)], predict="age").predictor
    assert predictor.summary.is_on_edges and predictor.scores["r_squared"] > 0.4


def test_a_stored_predictor_is_reported_scored_and_loads_into_plain_pytorch(tmp_path):
    new, out = people(9, 20), tmp_path / "result"
    result = simulate([people(seed, 40) for seed in range(3)], predict="age", rounds=20, out=out)
    assert "Predicting age for" in (out / "report.html").read_text() and (out / "figures" / "predictor.svg").exists()
    stored, layer = read_predictor(out), torch.nn.Linear(12, 1)
    layer.load_state_dict(safetensors.torch.load_file(out / "predictor.safetensors"))
    features = (new.values / stored.divisors[:, None] - stored.centres) / stored.scales
    outputs = layer(torch.tensor(features).flatten(1).float()).detach().numpy()[:, 0]
    expected = result.predictor.predict(new).prediction
    np.testing.assert_allclose(stored.summary.centre + stored.summary.scale * outputs, expected, rtol=1e-5)
    with pytest.raises(DataError, match="Bring the data"):
        stored.predict(Subjects.from_measures(new.values.transpose(0, 2, 1) * [1000, 1]))
    (out / "predictor.safetensors").write_bytes(b"")
    with pytest.raises(StorageError, match="was changed"):
        read_predictor(out)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"predict": "weight"}, "no 'weight' to predict"),
        ({"predict": "group"}, "only one group"),
        ({"model": "graph"}, "without --predict"),
        ({"predict": "age", "model": "forest"}, "linear, graph or FILE.py:CLASS"),
        ({"predict": "age", "widths": [8]}, "no effect on this model"),
        ({"predict": "age", "absent": 0.2}, "two or more cohorts"),
    ],
)
def test_what_cannot_be_predicted_is_refused(settings, said):
    with pytest.raises(SettingsError, match=said):
        simulate([people(seed, 20) for seed in range(3)], **settings)


def test_a_handful_of_held_out_subjects_gives_no_score():
    result = simulate([people(seed, 12) for seed in range(3)], predict="age", holdout=0.1, rounds=2)
    assert not result.predictor.scores and any("too small to score" in each for each in result.summary["cautions"])


def test_evaluate_sets_temporal_beside_plain_weighting_where_cohorts_are_slow(monkeypatch):
    monkeypatch.setenv("FEDCBT_THREADS", "1")
    hospitals = [people(seed, 40) for seed in range(6)]
    summary = evaluate(hospitals, predict="age", rounds=30, folds=2, slow={"hospital-6": 3}).summary
    scores = {row["strategy"]: row["r_squared"] for row in summary}
    assert list(scores) == ["federated", "federated, plain", "pooled, without DP"]
    assert min(scores.values()) > 0.55 and len(set(scores.values())) == 3
