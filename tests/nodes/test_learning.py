"""Whole studies in one process: the formula, the transcript, and the quality of the template."""

import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
import unreliable
from held_out import excess_percent
from helpers import DKT, needs_real_data, small_sites, small_study
from scipy import stats

from fedcbt_secure import Settings, Sites, Subjects, read, simulate, synthetic_hospitals
from fedcbt_secure.analyses.rounds import LEAST_SAMPLE
from fedcbt_secure.analyses.training import DGNLearner, LocalEpochs
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.transport import messages


def paper_loss(state, graphs):
    """SNL in float64, straight from the paper's definitions. With ten subjects, all are each one's targets."""
    count, regions = graphs.shape[:2]
    nodes = torch.ones(count, regions, 1, dtype=torch.float64)
    for layer in range(3):
        weight, bias, root, shift = (
            state[f"layers.{layer}.{name}"] for name in ("nn.0.weight", "nn.0.bias", "lin.weight", "bias")
        )
        filters = (graphs @ weight.T + bias).relu().view(count, regions, regions, nodes.shape[2], -1)
        nodes = (torch.einsum("sja,sijab->sib", nodes, filters) / regions + nodes @ root.T + shift).relu()
    templates = (nodes[:, :, None] - nodes[:, None]).abs().sum(dim=3)
    means = graphs.mean(dim=(0, 1, 2))
    distances = (templates[:, None, :, :, None] - graphs[None]).square().sum(dim=(2, 3)).sqrt()
    return (distances * means.max() / means).sum() / count


@pytest.mark.parametrize(("aggregation", "epochs"), [("temporal", 1), ("temporal", 2), ("plain", 1)])
def test_paper_rounds_equal_the_published_formula(aggregation, epochs):
    sites = small_sites(9, subjects=10, regions=5)
    settings = Settings(
        recipe="paper", rounds=4, fraction=1 / 3, epochs=epochs, aggregation=aggregation, early_stopping=False
    )
    local = LocalStudy(sites, settings)
    learned = local.run().results["training"][0]
    schedule = np.array([[name in each.trained for name in local.study.names] for each in learned.history])
    assert schedule.sum(axis=1).tolist() == [3] * 4 and schedule.sum(axis=0).max() > 1

    network, raw = learned.learner.network, np.array([part.graphs() for part in sites.parts()], np.float64)
    data = torch.tensor(raw / raw.mean(axis=(0, 1, 2, 3)))
    start = {
        name: torch.tensor(values).double() for name, values in network.state_dict(network.initial_weights(0)).items()
    }
    models = [{name: values.clone().requires_grad_() for name, values in start.items()} for _ in data]
    optimisers = [torch.optim.AdamW(model.values(), lr=0.00084, weight_decay=0) for model in models]
    last_trained = np.zeros(9)
    for current, trained in enumerate(schedule, start=1):
        for hospital in np.flatnonzero(trained).repeat(epochs):
            optimisers[hospital].zero_grad()
            paper_loss(models[hospital], data[hospital]).backward()
            optimisers[hospital].step()
        last_trained[trained] = current
        alphas = (math.exp(1) / 2) ** -(current - last_trained) if aggregation == "temporal" else trained * 1.0
        for name in start:
            merged = sum(
                alpha * model[name].detach() for alpha, model in zip(alphas / alphas.sum(), models, strict=True)
            )
            for model in models:
                model[name].data.copy_(merged)

    found = network.state_dict(learned.weights)
    errors = np.concatenate([(found[name] - models[0][name].detach().numpy()).ravel() for name in start])
    moves = np.concatenate([(found[name] - start[name].numpy()).ravel() for name in start])
    # Where the true gradient is zero, Adam blows float32 rounding up to a whole step. Those weights change no output.
    assert np.mean(np.abs(errors) < 1e-6) > 0.98 and np.median(np.abs(moves[moves != 0])) > 5e-4
    final = {name: torch.tensor(values).double() for name, values in found.items()}
    assert paper_loss(final, data[0]).item() == pytest.approx(paper_loss(models[0], data[0]).item(), rel=1e-5)


def conversation(local):
    """Each hospital's name with a message to it and its answer."""
    frames = []
    local.run(tap=lambda *exchange: frames.append(exchange))
    return [(name, messages.decode_from_coordinator(sent), reply) for name, sent, reply in frames]


def test_the_coordinator_receives_only_uniform_noise_and_opens_only_whole_cohorts():
    local, truths = small_study(6, rounds=6, fraction=0.5), []
    for hospital in local.hospitals.values():
        honest = hospital._verifier.tagged
        hospital._verifier.tagged = lambda *asked, honest=honest: truths.append(honest(*asked)) or truths[-1]
    said = conversation(local)
    everything = b"".join(reply for *_, reply in said)
    answers = [(sent, messages.decode_from_hospital(reply).body) for _, sent, reply in said if hasattr(sent, "places")]
    assert b"synthetic" not in everything
    for (request, answer), truth in zip(answers, truths, strict=True):
        assert request.places in (bytes(range(3)), bytes(range(3, 6)), bytes(range(6)))
        assert truth.tobytes()[:16] not in everything and truth.tobytes()[-16:] not in everything
        if "round" in request.label:
            assert stats.kstest(np.frombuffer(answer, "<u4") / 2**32, "uniform").pvalue > 1e-9
            assert abs(np.corrcoef(np.frombuffer(answer, "<i4")[:2000], truth.view("<i4")[:2000])[0, 1]) < 0.15
    every_byte = np.frombuffer(b"".join(answer for _, answer in answers), np.uint8)
    assert stats.chisquare(np.bincount(every_byte)).pvalue > 1e-9


def test_a_round_is_one_request_to_each_hospital():
    local = LocalStudy(small_sites(6, subjects=30), Settings(rounds=5, fraction=0.5))
    said = [(name, getattr(sent, "label", "//").split("/")) for name, sent, _ in conversation(local)]
    in_rounds = [place for place, (_, label) in enumerate(said) if label[1] in ("round", "validation")]
    asked = sorted((int(label[2]), name) for name, label in said[in_rounds[0] : in_rounds[-1] + 1])
    assert asked == [(step, name) for step in range(5) for name in local.study.names]


def test_masks_and_seeds_change_nothing_and_everything():
    secure, plain, other = (
        simulate(small_sites(), rounds=5, method="dgn", **more) for more in ({}, {"protocol": "plain"}, {"seed": 1})
    )
    assert np.array_equal(secure.template, plain.template) and not np.allclose(secure.template, other.template)
    assert secure.summary["protected"] and not plain.summary["protected"]


def test_early_stopping_restores_the_best_weights(monkeypatch):
    def fit_after(rounds):
        settings = Settings(recipe="paper", rounds=rounds)
        return LocalStudy(small_sites(subjects=20), settings).run_unmasked().results["training"][0]

    monkeypatch.setattr(LocalEpochs, "_move", lambda _, adam, mean, done: (mean * (1e-3 if done < 8 else -1e-3), adam))
    learned = fit_after(100)
    assert learned.kept_round == np.argmin([each.loss for each in learned.history]) == 8
    assert len(learned.history) == 8 + 1 + 11
    assert np.array_equal(learned.weights, fit_after(8).weights)


@pytest.mark.parametrize("settings", [{"method": "dgn"}, {"recipe": "paper"}, {"epochs": 2, "harmonise": True}])
def test_a_restart_in_training_changes_no_bit(settings):
    def restart(link, count, reply):
        if restarts or not unreliable.answering(link, "training/round/3"):
            return reply
        restarts.append(count)
        return link.restart()

    restarts = []
    steady, broken = (unreliable.run(study_of(rounds=6, **settings), fault)[0] for fault in (None, restart))
    assert restarts and all(np.array_equal(steady.model[name], broken.model[name]) for name in steady.model)


def study_of(hospitals=3, subjects=20, **settings):
    return LocalStudy(small_sites(hospitals, subjects), Settings(**settings))


def test_each_cohorts_sum_holds_the_gradients_of_enough_subjects(monkeypatch):
    sizes, honest, counts = [14, 14, 14, 60, 60, 60], DGNLearner.gradients, Counter()

    def counting(learner, weights, batch):
        counts[weights.tobytes(), batch.own.place // 3] += len(batch)
        return honest(learner, weights, batch)

    monkeypatch.setattr(DGNLearner, "gradients", counting)
    hospitals = [each.take(slice(size)) for each, size in zip(small_sites(6, 60).parts(), sizes, strict=True)]
    simulate(hospitals, method="dgn", rounds=10)
    assert len(counts) == 20 and LEAST_SAMPLE <= min(counts.values()) < LEAST_SAMPLE + 4


@pytest.mark.parametrize("settings", [{"rounds": 20}, {"recipe": "paper", "rounds": 3}])
def test_groups_train_side_by_side_with_gaps_and_an_absent_cohort(settings):
    """The first cohort lacks a view. The second alone holds a group, and trains in no round."""
    random, hospitals = np.random.default_rng(0), []
    for place, subjects in enumerate(small_sites(6, 40).parts()):
        measures = subjects.values.transpose(0, 2, 1)[..., : 1 + place // 3].copy()
        measures[random.random(measures.shape) < 0.05] = np.nan
        held = Subjects.from_measures(measures, views=subjects.views[: measures.shape[2]], ids=subjects.ids)
        hospitals.append({"a": held.take(slice(20))} | ({"b": held.take(slice(20, 40))} if place > 2 else {}))
    result = simulate(hospitals, method="dgn", slow={"hospital-6": 1000}, **settings)
    assert all(np.isfinite(each.template).all() for each in result.populations.values())
    assert not any(each.trained for each in result["b"].record.history)
    assert "learnt nothing from hospital-4" in " ".join(result["b"].record.cautions)
    first, *_, last = (each.validation_fd for each in result["a"].record.history)
    assert last < first


def test_an_exact_dgn_study_imports_no_torch():
    script = "import sys, fedcbt_secure as f; f.simulate(f.synthetic_hospitals(3, 10, regions=5, views=2), rounds=2)"
    subprocess.run([sys.executable, "-c", f"{script}; sys.exit('torch' in sys.modules)"], check=True, timeout=200)


def test_a_short_training_gives_way_to_the_direct_template_or_says_how_far_behind_it_is():
    chosen, forced = (simulate(small_sites(), rounds=5, method=method).only for method in ("auto", "dgn"))
    assert np.array_equal(chosen.template, chosen.direct) and chosen.model and chosen.record.method == "direct"
    excess = forced.record.training_fd["dgn"] / forced.record.training_fd["direct"] - 1
    assert excess > 0.02 and f"ended {excess:.0%} farther" in repr(forced)


def test_views_of_any_magnitude_give_the_same_template():
    graphs = [each.graphs() for each in synthetic_hospitals(3, 10, regions=6, views=2)]
    usual, extreme = (
        simulate([each * scale for each in graphs], method="direct").only for scale in (1, np.array([1e-12, 1e12]))
    )
    np.testing.assert_allclose(extreme.template, usual.template, atol=1e-5)
    np.testing.assert_allclose(extreme.divisors, usual.divisors * [1e-12, 1e12], rtol=1e-6)


def test_functional_networks_with_negative_weights_get_a_good_template():
    random = np.random.default_rng(0)
    loadings = random.normal(size=(20, 4))
    graphs = np.array(
        [np.corrcoef(loadings @ random.normal(size=(4, 80)) + random.normal(size=(20, 80))) for _ in range(60)]
    )
    result = simulate(list(graphs.reshape(3, 20, 20, 20, 1)))
    assert result.summary["method"] == "direct" and result.template.min() < -0.5
    assert np.corrcoef(to_edges(result.template), to_edges(graphs.mean(axis=0)))[0, 1] > 0.999


def test_by_default_a_network_that_fits_poorly_gives_way_to_the_direct_template():
    random = np.random.default_rng(0)
    # Distances in far more dimensions than the network has, and nearly the same for everyone.
    points = random.normal(size=(40, 40))
    matrix = np.square(points[:, None] - points).sum(axis=2)
    hospitals = list(matrix[..., None] * random.uniform(0.99, 1.01, (3, 10, 1, 1, 1)))
    summary = simulate(hospitals, rounds=30).summary
    assert summary["method"] == "direct" and summary["training_fd"]["dgn"] > 1.02 * summary["training_fd"]["direct"]
    assert simulate([-each for each in hospitals]).summary["rounds_run"] == 0


def test_quality_on_synthetic_subjects():
    subjects = pooled(synthetic_hospitals(10, 30, regions=20, views=2, seed=7))
    assert excess_percent(subjects, 35, 0, method="dgn") <= 1.0


@needs_real_data
def test_quality_on_abide():
    assert excess_percent(read(DKT, hemisphere="lh").subjects, 35, 0, method="dgn") <= 0.7


def test_under_dp_every_weight_is_trained_and_outputs_follow_their_subjects():
    *hospitals, new = small_sites(4, 100).parts()
    results = LocalStudy(Sites.of(hospitals), Settings(method="dgn", epsilon=8, rounds=60)).run_unmasked().results
    fit, edges = results["training"][0], new.edges(divisors=results["scaling"].divisors)
    outputs, fused = fit.learner.network.forward(fit.weights, edges)[0], edges.mean(axis=1)
    likeness = np.corrcoef(outputs - outputs.mean(axis=0), fused - fused.mean(axis=0))[:100, 100:]
    assert (fit.weights != fit.learner.initial_weights()).all() and np.mean(likeness.argmax(axis=1) == range(100)) > 0.4
