"""A study of the real coordinator and real hospitals, as an attacker sees it, and with the lies that it can tell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import msgspec
import numpy as np

from ...core.batches import Batch
from ...core.course import Asked
from ...core.entries import Entry, Summed, encode_entry
from ...core.ledger import Ledger
from ...core.mechanism import formed_rows, parts_of
from ...core.policy import FEWEST_SUBJECTS
from ...core.queries import OfRows
from ...core.settings import Settings
from ...core.study import Study
from ...errors import StudyStopped
from ...nodes.coordinator.driver import Coordinator, Schedule
from ...nodes.hospital import Hospital
from ...secagg import Offer, Party
from ...secagg.masks import agree
from ...transport import messages
from ..local_study import LocalLink, LocalStudy
from ..sites import Sites

Array = np.ndarray
Defence = Literal["masks", "pair-labels", "checked-sums", "own-checks"]
# What to add to a query's sum, if anything.
Lie = Callable[[Asked], Array | None]


@dataclass(frozen=True, eq=False)
class Opened:
    """One sum: the `values` of its honest `hospitals` together, and what each of them `sent`, under its masks."""

    asked: Asked
    values: Array
    hospitals: tuple[str, ...]
    sent: dict[str, bytes]


def rows_of(study: Study, asked: Asked, batch: Batch, chosen: slice = slice(None)) -> Array:
    """[n, length]: what each of these subjects would add to its group's sum, at the `chosen` places."""
    query = asked.query
    assert isinstance(query, OfRows)

    def formed(some: Batch) -> Array:
        parts = parts_of(query.rows(some), len(some), query.length)
        rows = np.nan_to_num(np.hstack(list(map(formed_rows, parts)), dtype=float))
        lengths = np.linalg.norm(rows, axis=1, keepdims=True) * study.settings.is_private
        return rows[:, chosen] / np.maximum(1, lengths)  # the attacker clips for itself

    with np.errstate(all="ignore"):
        return np.vstack([formed(some) for some in batch.split(query.length if query.in_batches else 2**30)])


class _UnlabelledParty(Party):
    """A pair's secret is X25519's alone, and a copied key goes unremarked."""

    def _refuse_copies(self, offer: Offer) -> None:
        pass

    def _pair_secret(self, label: bytes, peer: Offer, shared: bytes, ciphertext: bytes) -> bytes:
        return agree(self._fresh_key, peer.key)


class Watched(LocalStudy):
    """With no defence `off`, this is the product. No real study can take one out."""

    def __init__(
        self, sites: Sites, settings: Settings, cohorts: Sequence[Sequence[str]] | None, off: Defence | None = None
    ) -> None:
        self._off = off
        settings = settings.changed(protocol="plain" if off == "masks" else "pairwise")
        super().__init__(sites, settings, cohorts=cohorts, least_subjects=FEWEST_SUBJECTS, unprotected=True)

    def new_hospital(self, name: str, ledger: Ledger) -> Hospital:
        hospital, study = super().new_hospital(name, ledger), self.study
        if self._off == "pair-labels":
            hospital._party = _UnlabelledParty(name, self.keys[name].signing, study.identities, study.digest)
        if self._off == "checked-sums":
            hospital._verifier.check_sum = lambda *_: None  # type: ignore[method-assign]
        if self._off == "own-checks":
            hospital.gate._check = lambda _: None  # type: ignore[method-assign,assignment]
        return hospital

    def sums(
        self, schedule: Schedule | None = None, lie: Lie = lambda _: None, liar: str | None = None
    ) -> Iterator[Opened]:
        """Run the study, a sum at a time. Raises `StudyStopped` if a hospital refuses to go on.

        A `liar` is a hospital that answers with the `lie`, and takes its own answer off each sum. Without one, it is
        the coordinator that adds the lie. Meanwhile `results` has those of the analyses so far.
        """
        self.coordinator = _Eavesdropper(self, schedule, lie, liar)
        self.results = self.coordinator.course.outcome.results
        while self.coordinator.course.step:
            self.coordinator.take_step()
            while self.coordinator.opened:
                yield self.coordinator.opened.pop()
        if self.coordinator.course.refusal:
            raise StudyStopped(str(self.coordinator.course.refusal))

    def at_face_value(self, asked: Asked, answer: bytes) -> Array:
        """One hospital's answer, read as if it had no mask."""
        layout = self.coordinator.transcript.layout(asked)
        return layout.values_of(np.frombuffer(answer, "<i8", layout.length * (1 + layout.is_fine)))

    def sample_of(self, name: str, asked: Asked) -> Array:
        """Which of a hospital's subjects are in a round. With DP that is secret, and all are taken to be."""
        gate = self.hospitals[name].gate
        everyone = gate.subjects[0]
        sample = everyone if self.study.settings.is_private else gate._sample(everyone, asked, asked.release)
        return np.isin(everyone.ids, sample.ids)

    def vector_of(self, name: str, asked: Asked) -> Array:
        """Without DP: what this hospital truly adds to a sum. It is for scoring an attack, and not for making one."""
        return self.hospitals[name].gate.answer(asked)


class _Eavesdropper(Coordinator):
    """Keeps each sum that it opens, with the answers as they arrived."""

    def __init__(self, local: Watched, schedule: Schedule | None, lie: Lie, liar: str | None) -> None:
        link = LocalLink(local.hospitals, self._overhear)
        super().__init__(local.study, link, schedule=schedule, rehearsal=local.rehearsal)
        self.opened: list[Opened] = []
        self.last_number, self._lie, self._liar = 0, lie, liar
        self._sent: dict[tuple[int, str], bytes] = {}
        self._own: dict[str, Array] = {}
        if liar:
            gate = local.hospitals[liar].gate
            gate.answer = partial(self._answer_as_liar, gate.answer)  # type: ignore[method-assign]

    def record(self, entry: Entry) -> None:
        if isinstance(entry, Summed) and isinstance(asked := self.course.step, Asked):
            first, layout = entry.sums[0], self.transcript.layout(asked)
            integers, tags = layout.unpack(np.frombuffer(first.words, "<u8"))
            values, numbers = layout.values_of(integers), {part.number for part in first.parts}
            sent = {name: body for (number, name), body in self._sent.items() if number in numbers}
            honest = self._study.in_order(sent.keys() - {self._liar})
            self.opened.append(Opened(asked, values - self._own.pop(asked.label, 0), honest, sent))
            self._sent.clear()
            if not self._liar and (lie := self._lie(asked)) is not None:
                words = layout.pack(layout.integers_of(values + lie), tags).tobytes()
                entry = Summed((msgspec.structs.replace(first, words=words), *entry.sums[1:]))
        self.last_entry = encode_entry(entry)
        super().record(entry)

    def _answer_as_liar(self, honestly: Callable[[Asked], Array], asked: Asked) -> Array:
        lie = self._lie(asked)
        self._own[asked.label] = honestly(asked) if lie is None else lie
        return self._own[asked.label]

    def _overhear(self, name: str, _: bytes, received: bytes) -> None:
        if isinstance(answer := messages.decode_from_hospital(received), messages.Answer):
            self._sent[answer.number, name], self.last_number = answer.body, answer.number
