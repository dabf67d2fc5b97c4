"""What checking every sum costs: time for one check, round trips and downloads in a round, and whole studies
without training beside release 0.2.0."""

import os
import tempfile
from collections import Counter
from pathlib import Path

import harness

import numpy as np

from fedcbt_secure import Settings, Sites, synthetic_hospitals
from fedcbt_secure.analyses.training import networks_of
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.secagg.tags import Layout, TagKey
from fedcbt_secure.transport import messages

_STUDY = """
import time, fedcbt_secure as f
data = f.synthetic_hospitals({hospitals}, {subjects}, regions={regions}, views={views}, seed=3)
f.simulate(data, **{settings})
began = time.process_time()
f.simulate(data, **{settings})
print(time.process_time() - began)
"""
# Hospitals, subjects at each, regions, views, settings.
STUDIES = [
    (3, 35, 31, 6, {"method": "direct"}),
    (48, 20, 34, 3, {"method": "direct"}),
    (20, 50, 148, 3, {"method": "direct"}),
    (3, 100, 34, 3, {"epsilon": 4}),
    (3, 300, 148, 3, {"epsilon": 4}),
]


def checking(hospitals: int = 48) -> None:
    key, layout = TagKey(os.urandom(32)), Layout(20_000, is_fine=False)
    vectors = map(layout.integers_of, np.random.default_rng(0).uniform(-1, 1, (hospitals, layout.length)))
    words = sum(layout.pack(each, key.tags(each, b"", place)) for place, each in enumerate(vectors))
    (seconds,) = harness.fastest(lambda: key.check(*layout.unpack(words), [(b"", range(hospitals))]), repeats=200)
    harness.target("checking a sum of 20,000 values, ms", 1e3 * seconds, at_most=1)


def traffic(hospitals: int) -> None:
    local = LocalStudy(Sites.of(synthetic_hospitals(hospitals, 10)), Settings(rounds=12, method="dgn", fraction=0.5))
    frames: list[tuple[str, bytes]] = []
    local.run(tap=lambda name, sent, reply: frames.append((name, sent)))
    labels = [getattr(messages.decode_from_coordinator(sent), "label", "") for _, sent in frames]
    in_rounds = [place for place, label in enumerate(labels) if "/round/" in label or "/validation/" in label]
    rounds = frames[in_rounds[0] : in_rounds[-1] + 1]
    model = 4 * networks_of(local.study)[0].size
    trips = max(Counter(name for name, _ in rounds).values()) / 12
    harness.target(f"{hospitals} hospitals: round trips a round", trips, at_most=1)
    largest = max(len(sent) for _, sent in rounds)
    harness.target(f"{hospitals} hospitals: largest download in a round, over the model", largest / model, at_most=3)


def whole_studies(earlier: Path) -> None:
    for hospitals, subjects, regions, views, settings in STUDIES:
        code = _STUDY.format(**locals())
        times = [[float(harness.output_of(["-c", code], tree)) for tree in (harness.ROOT, earlier)] for _ in range(2)]
        now, before = np.min(times, axis=0)
        name = (
            f"{hospitals} x {subjects} x {regions} x {views} {settings or ''}: {now:.2f} s over 0.2.0's {before:.2f} s"
        )
        harness.target(name, now / before, at_most=1.2)


if __name__ == "__main__":
    checking()
    for count in (3, 48):
        traffic(count)
    with tempfile.TemporaryDirectory() as scratch:
        whole_studies(harness.release(Path(scratch), "33c9fe4"))
    harness.finish()
