"""A study in which one hospital's measure, of a kind that nobody knows the range of, is in other units."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import Puppeteer, refused, small_study
from unreliable import FIRST, run

from fedcbt_secure import Settings, Sites, simulate, synthetic_hospitals
from fedcbt_secure.analyses import scaling
from fedcbt_secure.core import randomness
from fedcbt_secure.core.entries import Summed
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.policy import Policy
from fedcbt_secure.data.subjects import to_edges
from fedcbt_secure.errors import DataError, StudyStopped
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint
from fedcbt_secure.nodes.hospital import Hospital


@pytest.fixture(autouse=True)
def repeatable_noise(monkeypatch):
    monkeypatch.setattr(randomness, "os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))


class Consortium:
    def __init__(self, sizes=(100, 100, 100), epsilon=4):
        parts = synthetic_hospitals(len(sizes), max(sizes), regions=12, views=2)
        self.parts = [
            replace(part.take(slice(size)), views=("a", "b")) for part, size in zip(parts, sizes, strict=True)
        ]
        self.local = LocalStudy(Sites.of(self.parts), Settings(epsilon=epsilon))
        self.local.rehearsal, self.checkpoint = None, Checkpoint(self.local.study)
        self.ledgers = {name: Ledger(None) for name in self.local.study.names}

    def run(self, factor=1):
        """Start every process anew, with the first hospital's second view times this factor."""
        local, study = self.local, self.local.study
        for name, part in zip(study.names, self.parts, strict=True):
            given = replace(part, values=part.values * np.array([1, factor if name == FIRST else 1])[:, None])
            data = {study.populations[0].name: given}
            local.hospitals[name] = Hospital(study, local.keys[name], data, Policy(), self.ledgers[name])
        return run(local, checkpoint=self.checkpoint)[0]

    def assert_is_right(self, result, divisors_within=0.06):
        exact = simulate(self.parts, method="direct").only
        np.testing.assert_allclose(result.divisors, exact.divisors, rtol=divisors_within)
        assert np.sqrt(np.mean(to_edges(result.template - exact.template) ** 2)) < 0.07


@pytest.mark.parametrize(("factor", "epsilon"), [(1000, 4), (10, 4), (0.1, 4), (1e-3, 1.5)])
def test_only_the_faulty_hospital_stops_until_its_file_is_mended(factor, epsilon):
    consortium = Consortium(epsilon=epsilon)
    for _ in range(2):
        with pytest.raises(StudyStopped, match=rf"without {FIRST}\. .*other-units"):
            consortium.run(factor)
    consortium.assert_is_right(consortium.run(), 0.06 if epsilon == 4 else 0.12)
    planned = sum(each.steps for each in consortium.local.study.budget.allotments)
    assert {ledger.studies()[0].charged for ledger in consortium.ledgers.values()} == {planned}


@pytest.mark.parametrize("factor", [1000, 10, 1e-3])
def test_without_the_evidence_to_stop_it_a_faulty_hospital_distorts_nothing(monkeypatch, factor):
    monkeypatch.setattr(scaling, "_SURE", np.inf)
    consortium = Consortium()
    consortium.assert_is_right(consortium.run(factor))


@pytest.mark.parametrize(
    ("sizes", "epsilon", "factor"), [((10, 10, 10), 0.05, 1), ((10, 100, 100), 1, 1), ((100,) * 3, 4, 1.8)]
)
def test_nobody_stops_over_noise_or_a_scanner_that_differs(sizes, epsilon, factor):
    for _ in range(4):
        assert Consortium(sizes, epsilon).run(factor).record.template_from[0] == FIRST


def test_only_a_hospital_that_was_stopped_may_change_its_values():
    consortium = Consortium()
    with pytest.raises(StudyStopped, match="other-units"):
        consortium.run(1000)
    consortium.parts[1] = replace(consortium.parts[1], values=consortium.parts[1].values * 1000)
    with pytest.raises(DataError, match="other values"):
        consortium.run(1000)


def test_the_sum_that_showed_the_fault_is_not_taken_again_on_mended_values():
    """Without DP, the difference would be that hospital's own vector."""
    local = small_study(method="direct")
    mended = local._holdings[FIRST]
    local._holdings[FIRST] = {name: replace(each, values=100 * each.values) for name, each in mended.items()}
    local.hospitals[FIRST] = local.new_hospital(FIRST, Ledger(None))
    liar = Puppeteer(local).until("scaling/magnitude/0")
    with refused("other-units"):
        liar.tell(FIRST, Summed((liar.open(),)))
    local._holdings[FIRST] = mended
    liar.restart(FIRST)
    with refused("rewound-step"):
        liar.ask()


def test_a_hospital_is_never_pinned_at_an_earlier_place():
    liar = Puppeteer(small_study(method="direct")).until("template/step/1")
    liar.restart(FIRST)
    with refused("forked"):
        liar.hospitals[FIRST]._verifier.pin()
