"""Experiments resume across releases. Those in tests/stored/1/experiments were run by 0.1.0, and are never redone."""

import csv
import json
import shutil
from dataclasses import field, make_dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import small_sites

from fedcbt_secure import Settings, Sites, evaluate, read
from fedcbt_secure.errors import StorageError
from fedcbt_secure.lab import kept_runs, runner
from fedcbt_secure.lab.identity import first_release_identity, identity
from fedcbt_secure.lab.runner import Run, Runner
from fedcbt_secure.nodes.observer import Observer

FILES = ["a.csv", "b.csv", "c.csv"]
COMMANDS = {
    "exact": ["evaluate", "--folds", 2, "--rounds", 3],
    "private": ["evaluate", "--folds", 2, "--rounds", 3, "--epsilon", 4],
    "paper": ["reproduce", "--rounds", 2],
}


class Notes(Observer):
    def __init__(self):
        self.said = []

    def note(self, text):
        self.said.append(text)


@pytest.fixture(autouse=True)
def stored(fedcbt, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "available_cores", lambda: 1)
    shutil.copytree(Path(__file__).parent.parent / "stored" / "1" / "experiments", tmp_path, dirs_exist_ok=True)


def resumed(out, **changes):
    return evaluate([read(name) for name in FILES], out=out, **{"folds": 2, "rounds": 3} | changes)


def learning_runs(folder):
    return [path for path in sorted(Path(folder).glob(".runs/*.json")) if "population" not in path.read_text()]


def distances(folder):
    return [float(row["fd"]) for row in csv.DictReader(Path(folder, "summary.csv").read_text().splitlines())]


@pytest.mark.parametrize(("folder", "runs"), [("exact", 8), ("private", 8), ("paper", 15)])
def test_a_finished_experiment_of_the_first_release_opens_whole(fedcbt, folder, runs):
    before = distances(folder)
    command, *options = COMMANDS[folder]
    said = f"kept from release 0.1.0: {runs}."
    assert said in fedcbt(command, *FILES, *options, "--out", folder)
    assert said in Path(folder, "report.html").read_text()
    np.testing.assert_allclose(distances(folder), before, rtol=1e-5)


def test_bare_subjects_are_known_as_the_first_release_knew_them():
    sites = Sites.of([read(name).subjects for name in FILES])
    assert first_release_identity(sites) == "b6c9a85f2ec0f456f2f80289d35a6486"


def test_an_unfinished_one_goes_on_and_another_is_refused():
    for changes in ({"rounds": 4}, {"seed": 1}, {"epsilon": 4}):
        with pytest.raises(StorageError, match="--overwrite"):
            resumed("exact", **changes)
    for path in learning_runs("exact")[:3]:
        path.unlink()
    first = resumed("exact")
    assert first.inherited == {"0.1.0": 5} and resumed("exact") == first
    assert resumed("exact", overwrite=True).inherited == resumed("exact").inherited == {}


def test_dp_runs_of_two_releases_are_never_averaged():
    exact = {path.name for path in learning_runs("exact")}
    next(path for path in learning_runs("private") if path.name not in exact).unlink()
    assert resumed("private", epsilon=4).inherited == {"0.1.0": 4}


@pytest.mark.parametrize("value", [None, [], [[[1.0]]], [[["a"] * 6]], [[[1e300] * 6]], {"a": 1}])
def test_a_first_release_run_that_holds_no_templates_is_done_again(value):
    learning_runs("exact")[0].write_text(json.dumps({"format": 1, "value": value}))
    assert resumed("exact").inherited == {"0.1.0": 7}


def kept_values(observer=None):
    with Runner("out", observer=observer) as running:
        running.claim(False, "an experiment")
        return running.map("", [Run(float, ("inf",)), Run(abs, (-1234.5,))])


def test_a_kept_run_with_a_flipped_bit_is_done_again():
    expected, notes = kept_values(), Notes()
    path = next(path for path in Path("out/.runs").iterdir() if "1234.5" in path.read_text())
    content = path.read_bytes()
    places = range(0, len(content), 4)
    for place in places:
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 3]) + content[place + 1 :])
        assert kept_values(notes) == expected == [np.inf, 1234.5]
    assert len(notes.said) > len(places) * 0.8


def test_a_later_release_keeps_templates_but_not_other_runs(monkeypatch):
    first = resumed("new")
    for module in (runner, kept_runs):
        monkeypatch.setattr(module, "__version__", "9.0.0")
    later = resumed("new")
    assert later.results == first.results and list(later.inherited.values()) == [8]


def test_new_fields_at_their_defaults_leave_an_identity_alone():
    class Later(Settings, frozen=True, kw_only=True):
        novel: int = 0

    assert identity(Later(rounds=3)) == identity(Settings(rounds=3)) != identity(Later(rounds=3, novel=1))
    sites = small_sites()
    wider = make_dataclass("Sites", [("notes", dict, field(default_factory=dict))], bases=(Sites,), frozen=True)
    assert identity(wider(sites.holdings, sites.populations)) == identity(sites) != identity(small_sites(seed=1))
    assert (
        identity(Sites.of([read(name) for name in FILES]), Settings(rounds=3), 2) == "29f3f8dbacaa27fd654ea8668eb30aca"
    )
