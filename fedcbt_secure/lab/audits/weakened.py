"""Hospitals with a defence taken out, to show that an attack is at full strength. No real study can use them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from ...core.keys import PrivateKey
from ...core.ledger import Ledger
from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import Settings
from ...hospital.verifier import Verifier
from ...learning.scaled import Scaled
from ...learning.trainer import Trainer
from ...nodes.hospital import Hospital
from ...secagg import Offer, Party
from ...secagg.masks import agree
from ...statistics import Holding, Scaling
from ..local_study import LocalStudy
from ..sites import Sites

Defence = Literal["pair-labels", "checked-sums", "stand-ins", "masks"]
Off = Collection[Defence]


class _UnlabelledParty(Party):
    """A pair's secret is X25519's alone, as in release 0.1.0, and a copied key goes unremarked."""

    def _refuse_copies(self, offer: Offer) -> None:
        pass

    def _pair_secret(self, label: bytes, peer: Offer, shared: bytes, ciphertext: bytes) -> bytes:
        return agree(self._fresh_key, peer.key)


class _TrustingVerifier(Verifier):
    def check_sum(self, integers: np.ndarray, tags: np.ndarray, parts: Sequence[tuple[bytes, bytes]]) -> None:
        pass


class _BareHolding(Holding):
    """Subjects answer every question, and all of them are in every step of training, as in release 0.1.0."""

    def steerable(self, population: int, scaling: Scaling) -> Scaled:
        return self.scaled(population, scaling)

    def trainer(self, population: int, scaling: Scaling) -> Trainer:
        study, data = self.study, self.scaled(population, scaling)
        recipe, forward = replace(study.recipe, batch=None), self.forward(population)
        self._trainer = self._trainer or Trainer(
            data, recipe, forward, seed=study.settings.seed, validate=study.validates
        )
        return self._trainer


class WeakenedStudy(LocalStudy):
    """With nothing `off`, this is the product."""

    def __init__(self, sites: Sites, settings: Settings, off: Off = ()) -> None:
        self._off = off
        settings = settings.changed(protocol="plain") if "masks" in off else settings
        super().__init__(sites, settings, least_subjects=FEWEST_SUBJECTS)

    def new_hospital(self, name: str, ledger: Ledger) -> Hospital:
        hospital = super().new_hospital(name, ledger)
        if self._off:
            self._weaken(hospital, self.keys[name])
        return hospital

    def _weaken(self, hospital: Hospital, key: PrivateKey) -> None:
        study = self.study
        if "pair-labels" in self._off:
            hospital._party = _UnlabelledParty(key.name, key.signing, study.identities, study.digest)
        if "stand-ins" in self._off:
            hospital.held = _BareHolding(study, key.name, hospital.data)
        verifier = _TrustingVerifier if "checked-sums" in self._off else Verifier
        hospital._verifier = verifier(hospital.held, key.transport, hospital.ledger, self.rehearsal)


class FirstFormatStudy(WeakenedStudy):
    """As if release 0.1.0 had written the study file."""

    def new_hospital(self, name: str, ledger: Ledger) -> Hospital:
        self.study = msgspec.structs.replace(self.study, format=1)
        return super().new_hospital(name, ledger)
