"""Training: the DGN under DP, predictors beside pooled ridge and Flower, gradients, and temporal weighting.

Name some of dgn, age, second, flower, gradients, memory, temporal and kills as arguments to run only those, and a
number to set the repeats (5). `flower` needs `pip install ".[flower]"`.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import harness

import numpy as np
from graph_models import LAYERS, OneLayer, looped, pilot_with_documented_model
from held_out import excess_of, split
from pilot import COORDINATOR, wait_for

from fedcbt_secure import Settings, Sites, read
from fedcbt_secure.analyses.predict import Trained, with_model
from fedcbt_secure.core.batches import Batch
from fedcbt_secure.lab.absences import Absences
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.inputs import Shape
from fedcbt_secure.learning.median import pulls_on
from fedcbt_secure.learning.predictors import Examples
from fedcbt_secure.learning.torch_predictor import TorchPredictor

SEEDS = range(next((int(each) for each in sys.argv[1:] if each.isdigit()), 5))
PHENOTYPES = harness.ABIDE / "Phenotypic_V1_0b_preprocessed1.csv"
MILLION = """
import sys; sys.path.append({tests!r})
import numpy as np
from graph_models import Dense
from fedcbt_secure import Subjects, simulate

class Wide(Dense):
    def __init__(self, regions, views):
        super().__init__(regions, views, width=9700)

random = np.random.default_rng(0)
hospitals = [
    Subjects.from_measures(random.normal(3, 1, ({count}, 34, 3)), covariates={{"age": random.uniform(20, 70, {count})}})
    for _ in range(3)
]
assert simulate(hospitals, predict="age", model=Wide, rounds=2, epsilon=8).predictor.summary.weights > 1e6
"""


def dgn() -> None:
    """A subject is identified if its output correlates most with its own fused views, of 100 held-out subjects'."""
    subjects = read(harness.ABIDE / "dkt_6measures", hemisphere="lh").subjects
    for recipe, most in (("default", 1), ("paper", 3)):
        runs = []
        for seed in SEEDS:
            hospitals, test = split(subjects, 100, seed)
            settings = Settings(method="dgn", recipe=recipe, epsilon=4, seed=seed)
            results = LocalStudy(Sites.of(hospitals), settings).run_unmasked().results
            fit, divisors = results["training"][0], results["scaling"].divisors
            edges = test.edges(slice(100), divisors)
            outputs, pulls = fit.learner.network.forward(fit.weights, edges)[0], pulls_on(fit.learner.direct, edges)
            fused = (fused := pulls[:, :-1] / pulls[:, -1:]) - fused.mean(axis=0)
            likeness = np.corrcoef(outputs - outputs.mean(axis=0), fused)[:100, 100:]
            excess = excess_of([results["drawing"][0].template], hospitals, test, divisors)[0]
            runs.append((excess, 100 * np.mean(likeness.argmax(axis=1) == np.arange(100))))
        excess, identified = np.transpose(runs)
        harness.target(f"{recipe} DGN at epsilon 4, excess FD, % {spread(excess)}", excess.mean(), at_most=most)
        harness.target(f"its held-out subjects identified, % {spread(identified)}", identified.mean(), at_least=90)


def spread(values: np.ndarray) -> str:
    return f"({min(values):.3g} to {max(values):.3g})"


@cache
def abide(folder: str, hemisphere: str, hospitals: int) -> Sites:
    phenotypes = {"phenotypes": PHENOTYPES} if folder.startswith("fs6") else {}
    dataset = read(harness.ABIDE / folder, hemisphere=hemisphere, **phenotypes)
    return Sites.dealt(dataset.populations(covariates={"age": "AGE_AT_SCAN"}), hospitals)


def age_study(sites: Sites, model: object = None, **settings: object) -> LocalStudy:
    chosen = with_model(None, {"model": model, "view_means": False, **settings})
    return LocalStudy(sites, Settings(predict="age", covariates=["age"], ranges=["age=5:70"], **chosen))


def batches_of(local: LocalStudy, subjects: str) -> Iterator[Batch]:
    return filter(len, (each.gate.subjects[0].among(subjects) for each in local.hospitals.values()))


def table_of(batches: Iterator[Batch]) -> tuple[np.ndarray, np.ndarray]:
    pairs = [(each.subjects(0).values.reshape(len(each), -1), each.variables["age"]) for each in batches]
    return tuple(map(np.concatenate, zip(*pairs, strict=True)))


def r_squared(predicted: np.ndarray, observed: np.ndarray) -> float:
    return 1 - np.mean((predicted - observed) ** 2) / observed.var()


def held_out(local: LocalStudy, trained: Trained, weights: np.ndarray | None = None) -> float:
    """R squared on the study's holdout, computed directly, so that the noise of the released score is not in it."""
    weights = trained.fit.weights if weights is None else weights
    outputs = [trained.fit.learner.outputs(weights, each)[:, 0] for each in batches_of(local, "holdout")]
    predicted = trained.target.centre + trained.target.scale * np.concatenate(outputs)
    return r_squared(predicted, table_of(batches_of(local, "holdout"))[1])


def pooled_ridge(local: LocalStudy) -> float:
    """On the same subjects, with the penalty that leaves the least leave-one-out error."""
    (values, ages), (new, new_ages) = (table_of(batches_of(local, each)) for each in ("training", "holdout"))
    values, new = (np.nan_to_num((each - np.nanmean(values, 0)) / np.nanstd(values, 0)) for each in (values, new))
    left, sizes, right = np.linalg.svd(values, full_matrices=False)
    along = left.T @ (ages - ages.mean())

    def left_out_error(penalty: float) -> float:
        kept = sizes**2 / (sizes**2 + penalty)
        return np.mean(((ages - ages.mean() - left @ (kept * along)) / (1 - left**2 @ kept)) ** 2)

    penalty = min(np.logspace(0, 4, 25), key=left_out_error)
    return r_squared(ages.mean() + new @ right.T @ (sizes / (sizes**2 + penalty) * along), new_ages)


def beside_ridge(name: str, sites: Sites, model: object) -> None:
    for epsilon, least in ((None, 92), (8, 88), (4, 82)):
        studies = (age_study(sites, model, epsilon=epsilon, seed=seed) for seed in SEEDS)
        ours, ridge = np.transpose(
            [(held_out(each, each.run_unmasked().results["predict"]), pooled_ridge(each)) for each in studies]
        )
        title = f"{name}, epsilon {epsilon}: of ridge's {ridge.mean():.3f}, % {spread(100 * ours / ridge)}"
        harness.target(title, 100 * ours.mean() / ridge.mean(), at_least=least)


def age() -> None:
    beside_ridge("GraphConv on Desikan, 20 hospitals", abide("fs6_desikan", "lh", 20), OneLayer)


def second() -> None:
    """The defaults were chosen on the left Desikan regions. These are other measures, from another pipeline."""
    beside_ridge("the built-in model on right DKT", abide("dkt_6measures", "rh", 20), None)


def flower() -> None:
    import flower_training as peer

    sites, runs, seconds = abide("fs6_desikan", "lh", 20), [], []
    for seed in SEEDS:
        local, private = (age_study(sites, OneLayer, seed=seed, epsilon=each) for each in (None, 4))
        exact, training = local.run_unmasked().results["predict"], list(batches_of(local, "training"))
        private.hospitals["hospital-1"].warm_up()
        began = time.process_time()
        ours = (private.run_unmasked() if seed else private.run()).results["predict"]
        seconds = seconds or [time.process_time() - began, peer.seconds_a_round(exact, training)]
        theirs = [held_out(local, exact, peer.peer_weights(exact, training, each, 4)) for each in peer.GRID]
        runs.append([held_out(local, exact), held_out(private, ours), *theirs])
    without_dp, ours, *theirs = np.mean(runs, axis=0)
    best = peer.GRID[np.argmax(theirs)]  # chosen on these very holdouts
    print(f"       R squared without DP {without_dp:.3f}; at epsilon 4 ours {ours:.3f}, Flower's {max(theirs):.3f}")
    harness.target(
        f"our loss to DP over Flower's at {best}", (without_dp - ours) / (without_dp - max(theirs)), at_most=0.5
    )
    title = f"our {seconds[0]:.0f} CPU seconds over Flower's {best.rounds} rounds of {seconds[1]:.2f}"
    harness.target(title, seconds[0] / seconds[1] / best.rounds, at_most=0.2)


def gradients() -> None:
    shape, random = Shape((34,), 3, 1), np.random.default_rng(0)
    edges = random.random((100, 3, shape.edges[0]), np.float32)
    examples, targets = Examples(random.standard_normal((100, 3, 34), np.float32), edges.copy), random.normal(size=100)
    for layer in LAYERS:
        predictor, model = TorchPredictor(lambda: OneLayer(34, 3, layer), shape, 0), OneLayer(34, 3, layer)  # noqa: B023

        def ours(predictor: TorchPredictor = predictor) -> np.ndarray:
            return predictor.gradients(np.zeros(predictor.size, np.float32), examples, targets)[1]

        def loop(predictor: TorchPredictor = predictor, model: OneLayer = model) -> np.ndarray:
            return looped(predictor, model, examples, targets)

        fast, slow = (min(cpu_seconds(each) for _ in range(7)) for each in (ours, loop))
        harness.target(
            f"{layer}: {fast * 1e3:.1f} ms for 100 subjects, times quicker than a loop", slow / fast, at_least=5
        )
        harness.target("its largest difference", np.abs(ours() - loop()).max(), at_most=1e-5)


def cpu_seconds(work: object) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def memory() -> None:
    scripts = (MILLION.format(tests=str(harness.ROOT / "tests"), count=count) for count in (20, 160))
    few, many = (harness.run_process(["-c", script], harness.ROOT)[1] for script in scripts)
    harness.target(
        f"a million weights: peak of {many:.0f} MB, over that with an eighth of the subjects", many / few, at_most=1.1
    )


def temporal() -> None:
    """Paired runs at nine hospitals, each a band of ages, so that it matters who trains."""
    everyone = abide("fs6_desikan", "lh", 1).parts()[0]
    order = np.argsort(
        np.array(everyone.covariates["age"], float) + np.random.default_rng(0).normal(0, 8, len(everyone))
    )
    sites = Sites.of([everyone.take(np.sort(rows)) for rows in np.array_split(order, 9)])
    schedules = {
        "one cohort in three": (1 / 3, None),
        "stragglers": (1, Absences((("hospital-4", 2), ("hospital-7", 5)), 0)),
    }

    def scores(fraction: float, absences: Absences | None, **settings: object) -> tuple[float, float]:
        local = age_study(sites, fraction=fraction, method="dgn", early_stopping=False, **settings)
        outcome = local.run(schedule=absences and absences.schedule(local.study))
        distances = outcome.results["scores"]["holdout"][0]
        return held_out(local, outcome.results["predict"]), -100 * (distances["dgn"] / distances["direct"] - 1)

    for name, schedule in schedules.items():
        for rounds in (30, 100):
            runs = np.array(
                [
                    [scores(*schedule, rounds=rounds, seed=seed, aggregation=each) for each in ("temporal", "plain")]
                    for seed in SEEDS
                ]
            )
            for what, pairs in zip(("R squared", "minus the DGN's excess FD, %"), runs.transpose(2, 1, 0), strict=True):
                gains = pairs[0] - pairs[1]
                title = f"{name}, {rounds} rounds, {what}: temporal {pairs[0].mean():.3f}, plain {pairs[1].mean():.3f}"
                errors = gains.mean() / (gains.std(ddof=1) / len(gains) ** 0.5)
                harness.target(f"{title}; gain in standard errors", errors, at_least=-2)


def kills() -> None:
    """The model of docs/models.md under DP, in four processes, of which two are killed in training."""
    with tempfile.TemporaryDirectory() as name, pilot_with_documented_model(Path(name), epsilon=8, rounds=30) as pilot:
        pilot.start()
        for victim in ("hospital-2", COORDINATOR):
            reached = pilot.rounds() + 3
            wait_for(lambda reached=reached: pilot.rounds() >= reached, 600)
            pilot.kill(victim)
            pilot.start(victim)
        pilot.finish(600, tolerance=1e-9)
        weights = {(pilot.folder / each / "predictor.safetensors").read_bytes() for each in pilot.keys}
        harness.target("different files of weights among four parties, after two kills", len(weights), at_most=1)


if __name__ == "__main__":
    parts = (dgn, age, second, flower, gradients, memory, temporal, kills)
    for part in [each for each in parts if each.__name__ in sys.argv[1:]] or parts:
        part()
    harness.finish()
