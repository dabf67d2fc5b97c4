import contextlib
import json

import msgspec
import pytest
from helpers import ROOT, refused
from hypothesis import given
from hypothesis import strategies as st

from fedcbt_secure import Settings
from fedcbt_secure.core.entries import decode_entry, encode_entry
from fedcbt_secure.core.study import Study
from fedcbt_secure.errors import ProtocolError
from fedcbt_secure.transport import messages

WIRE = json.loads((ROOT / "protocols" / "vectors" / "wire.json").read_text())
DECODERS = {"hospital": messages.decode_from_hospital, "coordinator": messages.decode_from_coordinator}
ANYTHING = st.recursive(
    st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=5) | st.binary(max_size=33),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
)


@pytest.mark.parametrize("vector", WIRE["messages"], ids=lambda vector: vector["fields"][0])
def test_messages_match_the_vectors(vector):
    message = DECODERS[vector["from"]](bytes.fromhex(vector["frame"]))
    assert json.loads(msgspec.json.encode(message)) == vector["fields"]
    assert messages.encode(message).hex() == vector["frame"]
    with refused("malformed"):
        DECODERS["hospital" if vector["from"] == "coordinator" else "coordinator"](bytes.fromhex(vector["frame"]))


@pytest.mark.parametrize("vector", WIRE["studies"])
def test_the_study_digest_matches_the_vectors(vector):
    study = msgspec.convert(vector["fields"], Study)
    assert (study.digest.hex(), study.fingerprint) == (vector["digest"], vector["fingerprint"])


def test_a_new_setting_disturbs_no_fingerprint_until_it_is_used():
    class Later(Settings, frozen=True, kw_only=True):
        novel: bool = False

    Later.__name__ = "Settings"
    for vector in WIRE["studies"]:
        study = msgspec.convert(vector["fields"], Study)
        unused, used = (Later(**msgspec.structs.asdict(study.settings), novel=novel) for novel in (False, True))
        assert msgspec.structs.replace(study, settings=unused).digest == study.digest
        assert msgspec.structs.replace(study, settings=used).digest != study.digest


@pytest.mark.parametrize("vector", WIRE["entries"], ids=lambda vector: vector["fields"][0])
def test_entries_match_the_vectors(vector):
    entry = decode_entry(bytes.fromhex(vector["bytes"]))
    assert json.loads(msgspec.json.encode(entry)) == vector["fields"] and encode_entry(entry).hex() == vector["bytes"]


@given(st.sampled_from(WIRE["messages"]), st.integers(0, 5), ANYTHING, st.binary(max_size=60))
def test_decoders_raise_only_protocol_errors(vector, place, junk, noise):
    frame = bytes.fromhex(vector["frame"])
    fields = msgspec.msgpack.decode(frame[1:])
    fields[place : place + 1] = [junk]
    for damaged in (
        noise,
        b"\x03" + noise,
        frame[: len(noise)] + noise,
        b"\x03" + msgspec.msgpack.encode(fields),
        b"\x03" + b"\x91" * 10**5,
    ):
        with contextlib.suppress(ProtocolError):
            assert len(DECODERS[vector["from"]](damaged).study) == 32
