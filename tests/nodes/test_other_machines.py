"""Hospitals whose arithmetic differs in the last bit still finish one study, with one template."""

import numpy as np
import pytest
from helpers import small_sites
from pilot import OTHER_MACHINES, Pilot
from unreliable import FIRST, Faulty

from fedcbt_secure import Settings
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.optimiser import Adam
from fedcbt_secure.nodes.coordinator.driver import Coordinator
from fedcbt_secure.results.records import result_of
from fedcbt_secure.secagg.fixed_point import FixedPoint


@pytest.mark.parametrize(
    "settings", [{}, {"recipe": "paper", "rounds": 30}, {"epsilon": 8}, {"epsilon": 8, "method": "dgn"}]
)
def test_a_hospital_whose_floats_are_nudged_agrees_with_the_others(settings, monkeypatch):
    def nudged(function, part=None):
        def off_by_a_bit(*arguments):
            result = function(*arguments)
            if part is None:
                return np.nextafter(result, np.inf)
            return (*result[:part], np.nextafter(result[part], np.inf), *result[part + 1 :])

        return off_by_a_bit

    class OddMachine(Faulty):
        def deliver(self, addressed):
            with monkeypatch.context() as patch:
                if addressed[0] == FIRST:
                    patch.setattr(Adam, "step", nudged(Adam.step, 0))
                    patch.setattr(np.linalg, "eigh", nudged(np.linalg.eigh, 1))
                    patch.setattr(np.linalg, "eigvalsh", nudged(np.linalg.eigvalsh))
                    patch.setattr(FixedPoint, "real", lambda *each, real=FixedPoint.real: real(*each) * (1 + 2**-52))
                return super().deliver(addressed)

    local = LocalStudy(small_sites(subjects=40, regions=12), Settings(**settings))
    coordinator = Coordinator(local.study, OddMachine(local, None))
    expected = result_of(local.study, coordinator.learn()).only
    assert coordinator.deliver() == []
    found = result_of(local.study, local.hospitals[FIRST].outcome).only
    np.testing.assert_allclose(found.template, expected.template, atol=1e-6, rtol=0)
    # The nudge took hold. A DP template is the coordinator's proposal, so there it shows in the estimates beside it.
    assert not (np.array_equal(found.template, expected.template) and found.summary == expected.summary)


@pytest.mark.slow
def test_processes_with_other_threads_and_instructions_agree(tmp_path):
    with Pilot(tmp_path, subjects=40, regions=12, rounds=40, method="dgn") as pilot:
        pilot.environments = dict(zip(pilot.names, OTHER_MACHINES, strict=True))
        pilot.start()
        assert np.isfinite(pilot.finish(tolerance=1e-6)).all()
