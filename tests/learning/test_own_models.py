"""A user's own model: its gradients, its refusals, and the file that no study can make anyone run."""

import numpy as np
import pytest
import safetensors.torch
import torch
from graph_models import LAYERS, Dense, OneLayer, looped, pilot_with_documented_model
from torch import nn
from torch_geometric import nn as graph

from fedcbt_secure import Settings, synthetic_hospitals, verify
from fedcbt_secure.analyses.predict import require_model, with_model
from fedcbt_secure.analyses.study_file import read_study, write_study
from fedcbt_secure.cli import main
from fedcbt_secure.errors import SettingsError
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.lab.sites import Sites
from fedcbt_secure.learning import own_model, predictors
from fedcbt_secure.learning.inputs import Shape
from fedcbt_secure.learning.predictors import Examples
from fedcbt_secure.learning.torch_predictor import TorchPredictor

SHAPE = Shape((5, 4), 2, 1)
RANDOM = np.random.default_rng(1)
FEATURES, EDGES = RANDOM.standard_normal((6, 2, 9), np.float32), RANDOM.random((6, 2, 16), np.float32)
EXAMPLES, TARGETS = Examples(FEATURES, EDGES.copy), RANDOM.normal(size=6)
SOURCE = """
import pathlib, torch
pathlib.Path(__file__).with_suffix(".ran").touch()

class Net(torch.nn.Module):
    def __init__(self, regions, views):
        super().__init__()
        self.out = torch.nn.Linear(regions * views, 2)

    def forward(self, x, edge_index, edge_attr):
        return self.out(x.flatten())
"""


def predictor(kind, *more, seed=0):
    return TorchPredictor(lambda: kind(9, 2, *more), SHAPE, seed)


def gradients(model, examples=EXAMPLES):
    return model.gradients(np.zeros(model.size, np.float32), examples, TARGETS)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_subjects_gradient_equals_plain_autograds(layer):
    model = predictor(OneLayer, layer)
    assert model.is_vectorised
    np.testing.assert_allclose(gradients(model)[1], looped(model, OneLayer(9, 2, layer), EXAMPLES, TARGETS), atol=1e-5)


class Choosy(Dense):
    def forward(self, x, edge_index, edge_attr):
        if x.max() > 4:
            raise ValueError(f"secret {x}")
        return super().forward(x, edge_index, edge_attr) * (4 + x.min()).sqrt()


def test_the_loop_goes_where_vmap_cannot_and_a_failing_subject_costs_its_own_row():
    model, odd = predictor(Choosy), FEATURES.copy()
    assert not model.is_vectorised
    odd[1, 0, 0], odd[4, 0, 0] = 5, -5
    losses, found = gradients(model, Examples(odd, EDGES.copy))
    assert np.isnan(losses).tolist() == [False, True, False, False, True, False]
    expected = looped(model, Choosy(9, 2), EXAMPLES, TARGETS)
    np.testing.assert_allclose(found[np.isfinite(losses)], expected[np.isfinite(losses)], atol=1e-5)


def test_a_models_own_loss_is_used():
    class Absolute(Dense):
        def loss(self, output, target):
            return (output - target).abs().sum()

    np.testing.assert_allclose(gradients(predictor(Absolute))[0] ** 2, gradients(predictor(Dense))[0], rtol=1e-4)


def test_initial_weights_are_a_frozen_function_of_the_seed():
    class Drawn(Dense):
        def __init__(self, regions, views):
            super().__init__(regions, views)
            self.extra, self.lazy = nn.Parameter(3 + 0.1 * torch.randn(500)), nn.LazyLinear(1)

        def forward(self, x, edge_index, edge_attr):
            return super().forward(x, edge_index, edge_attr) + self.lazy(self.extra) / 100

    def weights(seed):
        return (model := predictor(Drawn, seed=seed)).state_dict(np.zeros(model.size, np.float32))

    first, other = weights(0), weights(1)
    assert first["extra"][0] == pytest.approx(3.0029967, abs=1e-6) and first["extra"].std() == pytest.approx(
        0.1, rel=0.1
    )
    assert not any(np.array_equal(first[name], other[name]) for name in first)


def faulty(make=lambda: None, step=lambda self, x, index, edges: x):
    class Faulty(Dense):
        def __init__(self, regions, views):
            super().__init__(regions, views)
            self.part = make()

        def forward(self, x, edge_index, edge_attr):
            return super().forward(step(self, x, edge_index, edge_attr), edge_index, edge_attr)

    return Faulty


SEEN = []


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (faulty(lambda: graph.BatchNorm(2)), "mixes subjects"),
        (
            faulty(lambda: nn.InstanceNorm1d(9, track_running_stats=True), lambda self, x, *_: self.part(x)),
            "keeps state",
        ),
        (
            faulty(lambda: graph.GCNConv(2, 2, cached=True), lambda self, x, i, e: self.part(x, i, e[:, 0])),
            "keeps state",
        ),
        (faulty(list, lambda self, x, *_: self.part.append(1) or x), "keeps state"),
        (faulty(step=lambda self, x, *_: SEEN.append(x.detach()) or x + SEEN[-2:][0]), "keeps state"),
        (faulty(step=lambda self, x, *_: x + torch.rand(1)), "random numbers"),
        (faulty(lambda: nn.Parameter(torch.tensor(RANDOM.random(3)).float())), "other weights each time"),
        (faulty(step=lambda self, x, *_: x.log()), "not finite"),
        (faulty(step=lambda self, x, *_: x[:3]), "fails on made-up input"),
        (lambda *sizes: Dense(*sizes, outputs=3), r"needs \[1\]"),
        (lambda *sizes: Dense(*sizes).double(), "float32"),
    ],
)
def test_a_model_that_cannot_be_trained_safely_is_refused(kind, said):
    with pytest.raises(SettingsError, match=said):
        predictor(kind)


def test_a_file_runs_only_if_its_party_names_it_and_its_hash_is_the_studys(tmp_path, monkeypatch):
    def study_with(source):
        file.write_text(source)
        hospitals = [dict(zip("ab", each, strict=True)) for each in zip(*groups, strict=True)]
        settings = Settings(predict="group", **with_model(None, {"model": f"{file}:Net"}))
        return LocalStudy(Sites.of(hospitals), settings).study

    file, ran = tmp_path / "net.py", tmp_path / "net.ran"
    groups = [synthetic_hospitals(3, 12, regions=5, views=2, group=group) for group in range(2)]
    other, study = study_with(f"{SOURCE}\n"), study_with(SOURCE)
    assert study.settings.model == "net.py:Net" and study.settings.model_weights == 22
    assert study.settings.model_sha256 != other.settings.model_sha256
    write_study(tmp_path / "study.toml", study)

    ran.unlink()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(own_model, "_named", {})
    predictors.predictor_for.cache_clear()
    assert read_study(tmp_path / "study.toml").digest == study.digest
    with pytest.raises(SettingsError, match="name it with --model"):
        require_model(study, None)
    with pytest.raises(SettingsError, match="was not run"):
        require_model(other, "net.py:Net")
    assert not ran.exists()
    require_model(study, "net.py:Net")
    assert ran.exists()


def test_the_documented_model_trains_in_a_real_study_and_is_scored_and_verified(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pilot = pilot_with_documented_model(tmp_path, rounds=4)
    pilot.run_in_threads(monkeypatch)
    assert len({(tmp_path / name / "predictor.safetensors").read_bytes() for name in pilot.keys}) == 1
    net = own_model.model_class("net.py:Net", pilot.study.settings.model_sha256)(8, 2)
    net.load_state_dict(safetensors.torch.load_file("coordinator/predictor.safetensors"))

    monkeypatch.setattr(own_model, "_named", {})
    predictors.predictor_for.cache_clear()
    assert any("predictor.safetensors" in each for each in verify("coordinator").limits)
    scoring = ["score", "coordinator", "hospital-1.csv", "--out", "scored"]
    assert main(scoring) and not main([*scoring, "--model", "net.py:Net"])
    lines = (tmp_path / "scored" / "predictions.csv").read_text().splitlines()
    assert lines[0].endswith("subject,prediction") and len(lines) == 31
    assert not any("predictor.safetensors" in each for each in verify("coordinator", model="net.py:Net").limits)
