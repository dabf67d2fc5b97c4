"""A damaged file gives a FedCBTError or the very same result. One that people edit may also mean something else."""

import copy
import json
import shutil
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import tomlkit
from helpers import small_study
from hypothesis import given, settings
from hypothesis import strategies as st
from unreliable import run

from fedcbt_secure import FedCBTError, read, score_saved, simulate
from fedcbt_secure.analyses.study_file import read_study, write_study
from fedcbt_secure.core.keys import read_card, read_key, write_card, write_key
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.policy import read_policy
from fedcbt_secure.earlier.studies import read_earlier_study
from fedcbt_secure.errors import SettingsError, StorageError
from fedcbt_secure.learning.torch_model import DGN
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint
from fedcbt_secure.report.sheet import sheet_of, sheet_of_earlier
from fedcbt_secure.results.folder import read_result, write_result

STORED = Path(__file__).parent / "stored" / "1"
LOCAL = small_study(method="direct")
ODD_VALUES = [-1, 0, 2**62, 10**30, 1e308, -1.5, "", "x", "\0", [], [[]], ["a"], [10**6], {}, {"a": 1}, True]


def result_beside(path):
    saved = read_result(path.parent)
    return saved.summary, saved.template.tolist(), saved.direct.tolist()


def entries(path):
    with Checkpoint(LOCAL.study, path) as checkpoint:
        return list(checkpoint)


def spent(path):
    ledger = Ledger(path)
    return ledger.studies(), ledger.verified_log(), ledger.is_approved(LOCAL.study.digest)


SEALED = {
    "new.key": read_key,
    "new.card": read_card,
    "new.ledger": spent,
    "new.checkpoint": entries,
    "new/summary.json": result_beside,
    "new/template.npy": result_beside,
    "new/direct.npy": result_beside,
    "new/model.safetensors": lambda path: [each.tolist() for each in DGN.load(path).parameters()],
    "result/template.npy": result_beside,
}
UNSEALED = {
    "new/this-study.toml": lambda path: sheet_of(read_study(path), 100),
    "dp/study.toml": lambda path: (study := read_earlier_study(path)) and sheet_of_earlier(study),
    "policy.toml": lambda path: read_policy(path).check_study(LOCAL.study, "hospital-1", True),
    "a.card": read_card,
    "b.test-key": lambda path: read_key(path).card,
    "result/summary.json": lambda path: score_saved(path.parent, [read(STORED / "a.npz")]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("damage"), dirs_exist_ok=True)
    (folder / "b.test-key").chmod(0o600)
    write_key(folder / "new.key", LOCAL.coordinator_key)
    write_card(folder / "new.card", LOCAL.coordinator_key.card)
    LOCAL.hospitals["hospital-1"] = LOCAL.new_hospital("hospital-1", Ledger(folder / "new.ledger"))
    with Checkpoint(LOCAL.study, folder / "new.checkpoint") as checkpoint:
        run(LOCAL, checkpoint=checkpoint)
    write_result(simulate([read(STORED / f"{name}.npz") for name in "abc"], method="dgn", rounds=1), folder / "new")
    write_study(folder / "new" / "this-study.toml", LOCAL.study)
    return folder


def opened_as(content, path, opener):
    """What the opener makes of other content; None if it refuses."""
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        with suppress(FedCBTError):
            return opener(path)
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("name", SEALED)
@settings(max_examples=25)
@given(random=st.randoms(use_true_random=False))
def test_a_flipped_bit_or_a_cut_changes_no_result(folder, name, random):
    path, opener = folder / name, SEALED[name]
    whole, content = opener(path), bytearray(path.read_bytes())
    place = random.choice([place for place, byte in enumerate(content) if byte])
    cut = opened_as(content[:place], path, opener)
    # A checkpoint that a crash cut short resumes from its last whole entry.
    assert cut is None or cut == (whole[: len(cut)] if opener is entries else whole)
    content[place] ^= 1 << random.randrange(8)
    assert opened_as(content, path, opener) in (None, whole)


@pytest.mark.parametrize("name", UNSEALED)
@settings(max_examples=40)
@given(random=st.randoms(use_true_random=False), odd=st.sampled_from(ODD_VALUES))
def test_a_value_of_any_kind_raises_no_raw_error(folder, name, random, odd):
    path = folder / name
    load, dump = (json.loads, json.dumps) if path.suffix == ".json" else (tomllib.loads, tomlkit.dumps)
    inner = content = load(path.read_text())
    while True:
        key = random.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        if not (isinstance(inner[key], dict | list) and inner[key] and random.random() < 0.8):
            break
        inner = inner[key]
    inner[key] = copy.deepcopy(odd)
    opened_as(dump(content).encode(), path, UNSEALED[name])


@pytest.mark.parametrize("opener", [read_study, read_earlier_study, read_policy, read_card, read_key])
@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 5000 + "]" * 5000,
        "a = " + "{a = " * 5000 + "1" + "}" * 5000,
        "a" + ".a" * 2000 + " = 1",
        "a" + ".a" * 200_000 + " = 1",
        "format = " + "9" * 5000,
        "least_cohort = 0x" + "f" * 5000,
        "epsilon_cap = " + "9" * 400,
    ],
    ids=lambda text: f"{text[:12]}...{len(text)}",
)
def test_toml_too_deep_or_too_large_is_refused(tmp_path, opener, text):
    (tmp_path / "file").write_text(text)
    with pytest.raises(SettingsError, match="is not a valid"):
        opener(tmp_path / "file")


def test_a_model_is_checked_beside_its_summary_and_opens_alone(folder, tmp_path):
    shutil.copy(folder / "result/model.safetensors", tmp_path)
    assert DGN.load(tmp_path / "model.safetensors").network.regions == 4
    shutil.copy(folder / "new/summary.json", tmp_path)
    with pytest.raises(StorageError, match="summary beside it"):
        DGN.load(tmp_path / "model.safetensors")
