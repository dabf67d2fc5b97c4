"""The canonical form of a study, whose hash everyone compares and approves.

It holds every setting that is set, and the whole plan. It leaves out what cannot change a release or its share of
the budget: the coordinator's address, the consent sheet's wording, and estimates of time.
"""

import base64
from typing import Any

import msgspec

from ..secagg.masks import digest

_OUTSIDE = {("Study", "address"), ("Release", "what"), ("Release", "seconds")}


def study_digest(study: msgspec.Struct) -> bytes:
    return digest("study", msgspec.msgpack.encode(canonical_form(study), order="sorted"))


def fingerprint_of(study: bytes) -> str:
    """160 bits of a study's digest, so that not even its author can make two that share it."""
    letters = base64.b32encode(study[:20]).decode()
    return "-".join(letters[start : start + 4] for start in range(0, len(letters), 4))


def canonical_form(value: Any) -> Any:
    """Empty fields are left out, so that a later release can add one without disturbing stored studies."""
    if isinstance(value, tuple):
        return list(map(canonical_form, value))
    if not isinstance(value, msgspec.Struct):
        return value
    return {
        name: canonical_form(content)
        for name, content in msgspec.structs.asdict(value).items()
        if (type(value).__name__, name) not in _OUTSIDE and content is not False and content not in (None, (), "")
    }
