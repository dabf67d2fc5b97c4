"""Small studies, and a coordinator whose every message a test can choose."""

from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from fedcbt_secure import Settings, Sites, synthetic_hospitals
from fedcbt_secure.analyses.plan import analyses_of
from fedcbt_secure.core.course import Begin, Course
from fedcbt_secure.core.entries import Begun, OpenedSum, Part, Proposed, Summed, decode_entry, encode_entry
from fedcbt_secure.core.queries import Proposal
from fedcbt_secure.core.transcript import Transcript
from fedcbt_secure.errors import ProtocolError
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.secagg import Capsule
from fedcbt_secure.secagg.local import drive
from fedcbt_secure.transport import messages

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
DKT = SHARED / "abide" / "dkt_6measures" / "FS_features_ABIDE_males.csv"
PHENOTYPES = SHARED / "abide" / "Phenotypic_V1_0b_preprocessed1.csv"
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not beside the project")


def small_sites(hospitals=3, subjects=12, regions=8, views=2, **more):
    return Sites.of(synthetic_hospitals(hospitals, subjects, regions=regions, views=views, **more))


def small_study(hospitals=3, cohorts=None, **settings):
    return LocalStudy(small_sites(hospitals), Settings(**settings), cohorts=cohorts)


def table_of(subjects, hemisphere="lh"):
    """Subjects as a wide FreeSurfer table."""
    columns = {
        f"{hemisphere}_{region}_{view}": subjects.values[:, v, r]
        for v, view in enumerate(subjects.views)
        for r, region in enumerate(subjects.regions)
    }
    return pd.DataFrame({"subject": subjects.ids} | columns)


def refused(code):
    return pytest.raises(ProtocolError, match=rf"\[{code}\]")


class Puppeteer:
    """Plays a coordinator, honest or not, to real hospitals. Left alone, it follows the study's course."""

    def __init__(self, local):
        self.local, self.study, self.hospitals = local, local.study, local.hospitals
        self.names, self.number = list(self.study.names), 0
        self.course, self.entries = Course(self.study, analyses_of(self.study), local.rehearsal), []
        self.transcript = Transcript(self.course)
        self.offers, self.capsules, self.positions, self.briefed = {}, {}, {}, set()
        for name in self.names:
            self._greet(name)
        self._introduce()
        self.record(decode_entry(self.send(self.names[0], messages.Deal(self.study.digest, 0))))

    def restart(self, name, ledger=None):
        self.hospitals[name] = self.local.new_hospital(name, ledger or self.hospitals[name].ledger)
        self._greet(name)
        self._introduce()

    def _greet(self, name):
        self.offers[name], self.positions[name] = messages.decode_from_hospital(self.hospitals[name].hello()).offer, 0

    def _introduce(self):
        self.briefed.clear()
        for name in self.names:
            body = self.send(name, messages.Meet(self.study.digest, 0, tuple(self.offers.values())))
            self.capsules |= {(name, each.recipient): each for each in msgspec.msgpack.decode(body, type=list[Capsule])}

    def send(self, name, message):
        reply = self.hospitals[name].handle(messages.encode(message))
        if hasattr(message, "news"):
            self.positions[name] = message.news.end
        return reply and messages.decode_from_hospital(reply).body

    def record(self, entry):
        self.transcript.take(encode_entry(entry))
        self.entries.append(encode_entry(entry))

    @property
    def asked(self):
        return self.course.step

    def news(self, name, *more):
        """What a hospital lacks, with `more` entries that the coordinator's own course has not taken."""
        while len(self.entries) - (first := self.positions[name]) > 16:
            self.send(name, messages.Follow(self.study.digest, 0, messages.News(first, self.entries[first:][:16])))
        return messages.News(first, (*self.entries[first:], *map(encode_entry, more)))

    def request(self, name, names=None, number=None):
        if number is None:
            number = self.number = self.number + 1
        places, news = self.study.places_of(names or self.names), self.news(name)
        request = messages.Request(self.study.digest, number, news, self.transcript.head, self.asked.label, places)
        if name in self.briefed:
            return request
        capsules = tuple(each for each in self.capsules.values() if each.recipient == name)
        return replace(request, offers=tuple(self.offers.values()), capsules=capsules)

    def task(self, names=None, number=None):
        offers = [self.offers[name] for name in names or self.names]
        return self.transcript.sum_of(self.asked, number or self.number, offers)

    def open(self, names=None):
        """Take the present query's sum, and record nothing."""
        self.number += 1

        def exchange(stage, bodies):
            sent = {
                name: messages.Step(self.study.digest, self.number, stage, body)
                if stage
                else self.request(name, names, self.number)
                for name, body in bodies.items()
            }
            answers = {name: self.send(name, message) for name, message in sent.items()}
            self.briefed.update(answers)
            return answers

        opened = drive(self.study.protocol, self.task(names), exchange)
        part = Part(self.number, self.study.places_of(opened.contributors))
        return OpenedSum(self.asked.label, (part,), opened.total.tobytes())

    def values(self, opened):
        layout = self.transcript.layout(self.asked)
        return layout.values_of(layout.unpack(np.frombuffer(opened.words, "<u8"))[0])

    def ask(self, names=None):
        return self.values(self.open(names))

    def take_step(self):
        step = self.course.step
        if isinstance(step, Begin):
            self.record(Begun(step.analysis, self.study.places_of(self.names)))
        elif isinstance(step, Proposal):
            self.record(Proposed(step.name, np.asarray(step.make(), "<f8").tobytes()))
        else:
            self.record(Summed((self.open(),)))

    def until(self, name):
        """Go on honestly up to the query, proposal or analysis of this name; with None, to the end."""
        while now := self.course.step:
            if name == (
                now.analysis if isinstance(now, Begin) else now.name if isinstance(now, Proposal) else now.label
            ):
                return self
            self.take_step()
        assert name is None
        return self

    def tell(self, name, *entries):
        """Give a hospital these as the transcript's next entries."""
        return self.send(name, messages.Follow(self.study.digest, 0, self.news(name, *entries)))

    def finish(self, name):
        self.send(name, messages.Finish(self.study.digest, self.news(name), self.transcript.head))
        return self.hospitals[name].outcome
