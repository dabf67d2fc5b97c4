"""A study in one process, in which hospitals' refusals reach the coordinator and the first hospital can misbehave."""

from unittest.mock import patch

import numpy as np

from fedcbt_secure.errors import ProtocolError, StudyStopped
from fedcbt_secure.lab.local_study import LocalLink, answer_of
from fedcbt_secure.nodes.coordinator.attendance import Patience
from fedcbt_secure.nodes.coordinator.driver import Coordinator
from fedcbt_secure.nodes.observer import Observer
from fedcbt_secure.results.records import result_of

FIRST = "hospital-1"


class Notes(Observer):
    text = ""

    def note(self, text):
        self.text += text


class Faulty(LocalLink):
    """`fault(link, count, reply)` may replace the first hospital's n-th answer."""

    def __init__(self, local, fault):
        super().__init__(local.hospitals)
        self.local, self.fault, self.count = local, fault, 0

    def deliver(self, addressed):
        name, frame = addressed
        hospital = self.local.hospitals[name]
        try:
            with patch.object(hospital.gate, "answer", wraps=hospital.gate.answer) as answer:
                reply = answer_of(hospital, frame)
        except ProtocolError as refusal:
            return hospital.refusal(refusal)
        except StudyStopped:
            return None
        if hospital.outcome:
            return reply
        if name != FIRST or reply is None or self.fault is None:
            return reply
        self.count += 1
        self.computed = [call.args[0].label for call in answer.call_args_list]
        return self.fault(self, self.count, reply)

    def restart(self, name=FIRST):
        self.local.hospitals[name] = self.local.new_hospital(name, self.local.hospitals[name].ledger)
        return self.local.hospitals[name].hello()


def answering(link, label):
    return label in link.computed


def run(local, fault=None, link=Faulty, patience=None, notes=None, **more):
    """The first population's result, which every hospital that is still there has computed too; and the notes."""
    notes, line = notes or Notes(), link(local, fault)
    line.coordinator = Coordinator(local.study, line, patience=patience or Patience(5, 20), observer=notes, **more)
    learned = result_of(local.study, line.coordinator.learn()).only
    missing = line.coordinator.deliver()
    assert len(missing) <= 3 < len(local.study.names) or not missing
    for name in set(line.coordinator.course.hospitals).difference(missing):
        assert np.array_equal(result_of(local.study, local.hospitals[name].outcome).template, learned.template)
    return learned, notes.text
