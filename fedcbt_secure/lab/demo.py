"""The demo: six hospitals in two cohorts, each a process that runs `fedcbt hospital`."""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from ..analyses.plan import analyses_of, planned
from ..analyses.study_file import write_study
from ..core.course import Outcome
from ..core.keys import PrivateKey, write_key
from ..core.parts import Population
from ..core.settings import Settings
from ..core.study import Study
from ..data.subjects import Subjects
from ..data.synthetic import synthetic_hospitals
from ..errors import StudyStopped
from ..files import write_records
from ..nodes.coordinator.attendance import Patience
from ..nodes.coordinator.process import coordinate
from ..nodes.observer import Observer
from ..results.consent import privacy_account

_HOSPITALS = ("north", "east", "south", "west", "harbour", "hill")
_SUBJECTS, _WAIT_SECONDS = 200, 120
# One cohort trains in each round, so temporal weighting matters. Nobody here times replies, so they need not wait.
_SETTINGS = Settings(
    epsilon=8,
    method="dgn",
    rounds=100,
    sample_rate=0.15,
    learning_rate=0.03,
    fraction=0.5,
    reply_interval=0.01,
    contrasts=["symptoms"],
    contrast_on="regions",
    covariates=["symptoms", "age"],
    ranges=["symptoms=-10:30 points", "age=0:100 years"],
)
# In the demo's subjects, these regions are thinner by so many millimetres for each point of a score of symptoms.
PLANTED_REGIONS, PLANTED_SLOPE = ("insula", "precuneus", "superiortemporal"), -0.04


def write_practice_tables(folder: Path) -> list[Path]:
    """A wide FreeSurfer table for each hospital: two hemispheres, two groups, 40 synthetic subjects."""
    drawn = {
        (side, group): synthetic_hospitals(len(_HOSPITALS), 20, views=3, group=group, seed=seed)
        for seed, side in enumerate(("lh", "rh"))
        for group in (0, 1)
    }
    people = np.random.default_rng(0)
    for place, site in enumerate(_HOSPITALS):
        records: dict[str, dict[str, object]] = {}
        for (side, group), hospitals in drawn.items():
            subjects = hospitals[place]
            for subject, measures in _measures_by_subject(subjects, side).items():
                labels = {"subject": subject, "site": site, "diagnosis": ("control", "case")[group]}
                labels |= {"age": f"{people.uniform(18, 60):.1f}", "sex": people.choice(["F", "M"])}
                records.setdefault(subject, dict(labels)).update(measures)
        write_records(folder / f"{site}.csv", list(records.values()))
    return [folder / f"{site}.csv" for site in _HOSPITALS]


def _measures_by_subject(subjects: Subjects, side: str) -> dict[str, dict[str, float]]:
    columns = [f"{side}_{region}_{view}" for view in subjects.views for region in subjects.regions]
    return {
        subject: dict(zip(columns, values.ravel().round(3), strict=True))
        for subject, values in zip(subjects.ids, subjects.values, strict=True)
    }


def _write_with_planted_effect(path: Path, subjects: Subjects, site: int) -> None:
    """Sites differ in age, and with age symptoms grow and the whole cortex thins: the contrast must adjust for it."""
    people = np.random.default_rng([1, site])
    ages = people.normal(30 + 5 * site, 8, len(subjects)).clip(6, 95).round(1)
    symptoms = (ages / 8 + people.normal(5, 3, len(subjects))).round()
    is_planted = np.isin(subjects.regions, PLANTED_REGIONS)
    subjects.values[:, subjects.views.index("thickness")] += PLANTED_SLOPE * np.outer(
        symptoms - 10, is_planted
    ) - 0.005 * (ages[:, None] - 40)
    rows = zip(_measures_by_subject(subjects, "lh").items(), ages, symptoms, strict=True)
    write_records(path, [{"subject": name, "age": age, "symptoms": score} | own for (name, own), age, score in rows])


def run_demo(command: Callable[[Sequence[str]], int], observer: Observer) -> tuple[Study, Outcome]:
    """Each hospital's process runs `command`, the `fedcbt` program. This one coordinates."""
    data = synthetic_hospitals(len(_HOSPITALS), _SUBJECTS, views=3)
    keys, coordinator = [PrivateKey.generate(name) for name in _HOSPITALS], PrivateKey.generate("coordinator")
    population = Population(name="synthetic", hemisphere="lh", regions=data[0].regions)
    cards, cohorts = [key.card for key in keys], [_HOSPITALS[:3], _HOSPITALS[3:]]
    study = Study.new("demo", coordinator.card, cards, [population], data[0].views, data[0].atlas, _SETTINGS, cohorts)
    observer.planned(study := planned(study))
    # Processes that are forked from this one share its imports, compiled kernel and accounted epsilons.
    for analysis in analyses_of(study):
        analysis.warm_up("cpu")
    account = privacy_account(study)
    assert account
    observer.note(f"DP-SGD trains the DGN. All releases together have epsilon {account.epsilon:.3g}.")
    processes = multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
    outcomes: list[Outcome] = []
    with ExitStack() as stack:
        folder, lines = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedcbt-demo-"))), []
        write_study(folder / "study.toml", study)
        for site, (key, subjects) in enumerate(zip(keys, data, strict=True)):
            write_key(folder / key.name / "own.key", key)
            _write_with_planted_effect(folder / key.name / "subjects.csv", subjects, site)
            heard, line = processes.Pipe(duplex=False)
            process = processes.Process(
                target=_be_hospital, args=(command, folder / key.name, study.fingerprint, heard)
            )
            process.start()
            lines.append(line)
            stack.callback(process.join)
            stack.callback(process.kill)

        def tell(address: str) -> None:
            for line in lines:
                line.send_bytes(address.encode())

        try:
            patience = Patience(_WAIT_SECONDS, _WAIT_SECONDS)
            coordinate(study, coordinator, folder, "127.0.0.1:0", outcomes.append, patience, observer, tell)
        except StudyStopped as fault:
            said = "".join(path.read_text()[-400:] for path in folder.glob("*/log"))
            raise StudyStopped(f"{fault} The hospitals' last words: {said[-800:]}") from None
    return study, outcomes[0]


def _be_hospital(command: Callable[[Sequence[str]], int], own: Path, fingerprint: str, line: Connection) -> None:
    """It is forked before the coordinator has a socket, and so waits to hear the address."""
    arguments = ["hospital", own.parent / "study.toml", own / "subjects.csv", "--key", own / "own.key"]
    arguments += ["--out", own / "result", "--approve", fingerprint, "--wait", "20"]
    arguments += ["--covariate", "symptoms", "--covariate", "age"]
    with (own / "log").open("w", buffering=1) as log, redirect_stdout(log), redirect_stderr(log):
        if line.poll(_WAIT_SECONDS):
            command([*map(str, arguments), "--connect", line.recv_bytes().decode()])
