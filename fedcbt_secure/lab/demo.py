"""The demo: six hospitals in two cohorts, each a process that runs `fedcbt hospital`."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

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

_HOSPITALS = ("north", "east", "south", "west", "harbour", "hill")
_WAIT_SECONDS = 120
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
    ages = people.normal(30 + 5 * site, 8, len(subjects)).round(1)
    symptoms = (ages / 8 + people.normal(5, 3, len(subjects))).round()
    is_planted = np.isin(subjects.regions, PLANTED_REGIONS)
    subjects.values[:, subjects.views.index("thickness")] += PLANTED_SLOPE * np.outer(
        symptoms - 10, is_planted
    ) - 0.005 * (ages[:, None] - 40)
    rows = zip(_measures_by_subject(subjects, "lh").items(), ages, symptoms, strict=True)
    write_records(path, [{"subject": name, "age": age, "symptoms": score} | own for (name, own), age, score in rows])


def run_demo(observer: Observer) -> tuple[Study, Outcome]:
    data = synthetic_hospitals(len(_HOSPITALS), 40)
    keys, coordinator = [PrivateKey.generate(name) for name in _HOSPITALS], PrivateKey.generate("coordinator")
    population = Population(name="synthetic", hemisphere="lh", regions=data[0].regions)
    cards = [key.card for key in keys]
    settings = Settings(fraction=0.5, contrasts=["symptoms"], covariates=["symptoms", "age"])
    cohorts = [_HOSPITALS[:3], _HOSPITALS[3:]]
    study = Study.new("demo", coordinator.card, cards, [population], data[0].views, data[0].atlas, settings, cohorts)
    observer.planned(study)
    outcomes: list[Outcome] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedcbt-demo-")))
        write_study(folder / "study.toml", study)
        log = stack.enter_context((folder / "hospitals.log").open("w+"))

        def start_hospitals(address: str) -> None:
            for site, (key, subjects) in enumerate(zip(keys, data, strict=True)):
                own = folder / key.name
                write_key(own / "own.key", key)
                _write_with_planted_effect(own / "subjects.csv", subjects, site)
                command = [
                    sys.executable,
                    "-m",
                    "fedcbt_secure",
                    "hospital",
                    folder / "study.toml",
                    own / "subjects.csv",
                ]
                command += ["--key", own / "own.key", "--out", own / "result", "--connect", address]
                command += ["--approve", study.fingerprint, "--wait", "20"]
                command += ["--covariate", "symptoms", "--covariate", "age"]
                process = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=log, stderr=log))
                stack.callback(process.kill)

        try:
            patience = Patience(_WAIT_SECONDS, _WAIT_SECONDS)
            coordinate(
                study,
                coordinator,
                folder,
                "127.0.0.1:0",
                outcomes.append,
                patience,
                observer,
                start_hospitals,
            )
        except StudyStopped as fault:
            log.seek(0)
            raise StudyStopped(f"{fault} The hospitals' last words: {log.read()[-400:]}") from None
    return study, outcomes[0]
