"""A colluder signs a peer's X25519 key as its own, so that a third hospital's two masks cancel."""

from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ...core.course import Asked
from ...errors import ProtocolError
from ...learning.scores import cosine
from ...secagg.party import offer_statement
from ...transport import messages
from .attack import Attack, Score, Target

_CURVE_PRIME = 2**255 - 19


def disguises(key: bytes) -> list[bytes]:
    """Public keys that give the same shared secret. The last adds a point of order two, which X25519 clears."""
    inverse = pow(int.from_bytes(key, "little"), -1, _CURVE_PRIME).to_bytes(32, "little")
    return [key, key[:31] + bytes([key[31] ^ 0x80]), inverse]


class CopiedKey(Attack):
    """The score is the best cosine, by disguise, between the middle hospital's answer and what is particular to it."""

    name, who, on = "copied-key", "The coordinator with a hospital", "hospital"
    how, defence, meets_noise = "signs a peer's key as its own, so that two masks cancel", "pair-labels", False

    def run(self, target: Target) -> Score:
        local = target.study(target.victims().sites, method="direct")
        next(each for each in local.sums() if each.asked.analysis == "template")
        study, transcript, asked = local.study, local.coordinator.transcript, local.coordinator.course.step
        assert isinstance(asked, Asked)
        peer, victim, colluder = (local.hospitals[name] for name in study.names)
        vectors = [local.vector_of(name, asked) for name in study.names]
        common, scores = np.mean(vectors, axis=0), [0.0]
        copied, own = (_offer_of(hospital.hello()) for hospital in (peer, colluder))
        news = messages.News(transcript.position - 1, (local.coordinator.last_entry,))
        for number, key in enumerate(disguises(copied.key), start=local.coordinator.last_number + 1):
            signature = local.keys[own.name].signing.sign(offer_statement(study.digest, own.name, key, own.kem_key))
            offers, places = (replace(own, key=key, signature=signature),), study.places_of(study.names)
            request = messages.Request(study.digest, number, news, transcript.head, asked.label, places, offers)
            with suppress(ProtocolError):
                answer = messages.decode_from_hospital(victim.handle(messages.encode(request)) or b"")
                assert isinstance(answer, messages.Answer)
                scores.append(cosine(local.at_face_value(asked, answer.body) - common, vectors[1] - common))
        return Score(max(scores))


def _offer_of(hello: bytes) -> messages.Offer:
    message = messages.decode_from_hospital(hello)
    assert isinstance(message, messages.Hello)
    return message.offer
