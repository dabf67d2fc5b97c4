"""A colluder signs a peer's X25519 key as its own, so that a third hospital's two masks cancel."""

import numpy as np
from msgspec.structs import replace

from ...errors import ProtocolError
from ...learning.scores import cosine
from ...secagg.party import offer_statement
from ...statistics.update import Update
from ...transport import messages
from ..local_study import LocalStudy
from .cheat import Cheat
from .transcript import read_unmasked

_CURVE_PRIME = 2**255 - 19


def disguises(key: bytes) -> list[bytes]:
    """Public keys that give the same shared secret. The last adds a point of order two, which X25519 clears."""
    inverse = pow(int.from_bytes(key, "little"), -1, _CURVE_PRIME).to_bytes(32, "little")
    return [key, key[:31] + bytes([key[31] ^ 0x80]), inverse]


def unmask_with_copied_key(local: LocalStudy) -> float:
    """The best cosine, by disguise, between the middle hospital's answer and what is particular to its update."""
    study, cheat = local.study, Cheat(local, has_colluder=True)
    question = next(cheat.questions(Update))
    peer, victim, colluder = (local.hospitals[name] for name in study.names)
    updates = [question.exact(hospital.held) for hospital in (peer, victim, colluder)]
    common, scores = np.mean(updates, axis=0), [0.0]
    copied, own = (_offer_of(hospital.hello()) for hospital in (peer, colluder))
    for number, key in enumerate(disguises(copied.key), start=cheat.last_number + 1):
        signature = local.keys[own.name].signing.sign(offer_statement(study.digest, own.name, key, own.kem_key))
        request = messages.Request(
            study.digest,
            number,
            messages.News(cheat.course.position, ()),
            cheat.course.head,
            question.label,
            study.places_of(study.names),
            (replace(own, key=key, signature=signature),),
        )
        try:
            answer = messages.decode_from_hospital(victim.handle(messages.encode(request)) or b"")
        except ProtocolError:
            continue
        assert isinstance(answer, messages.Answer)
        scores.append(cosine(read_unmasked(question, [answer.body]) - common, updates[1] - common))
    return max(scores)


def _offer_of(hello: bytes) -> messages.Offer:
    message = messages.decode_from_hospital(hello)
    assert isinstance(message, messages.Hello)
    return message.offer
