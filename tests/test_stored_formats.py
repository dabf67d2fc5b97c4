"""Files that released versions wrote. They are never regenerated: every later release must open them.

`stored/1` is an exact study that 0.1.0 stopped in its third round and then ran to its end. Its subfolders hold
other studies of the same hospitals, stopped after the hospitals had answered a sum and before it was saved.
`stored/2` holds two such studies in the formats of 0.2.0.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fedcbt_secure.phases.course import Course
from fedcbt_secure.phases.entries import Inherited, encode_entry
from helpers import refused
from msgspec.structs import replace
from unreliable import run

from fedcbt_secure import read, simulate
from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.core.keys import read_card, read_key
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.policy import Policy, read_policy
from fedcbt_secure.errors import StorageError
from fedcbt_secure.learning.torch_model import DGN
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint
from fedcbt_secure.nodes.hospital import Hospital
from fedcbt_secure.results.folder import read_result
from fedcbt_secure.results.records import result_of
from fedcbt_secure.transport import messages
from fedcbt_secure.workspace import held_folder


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / "1", tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.test-key"):
        path.chmod(0o600)
    for dump in tmp_path.rglob("*.ledger.sql"):
        with closing(sqlite3.connect(dump.with_suffix(""))) as ledger:
            ledger.executescript(f"PRAGMA synchronous = OFF; {dump.read_text()}")
    return tmp_path


def parties(stored, folder, study_file, policy=None):
    study, hospitals = read_study(study_file), {}
    for name in study.names:
        key = read_key(stored / f"{name}.test-key", lambda: "test")
        data = {each.name: read(stored / f"{name}.npz").subjects for each in study.populations}
        hospitals[name] = Hospital(study, key, data, policy or Policy(), Ledger(folder / f"{name}.ledger"))
    return SimpleNamespace(study=study, hospitals=hospitals)


def finish(local, folder):
    with Checkpoint(local.study, folder / "checkpoint.msgpack") as checkpoint:
        run(local, checkpoint=checkpoint)
    with Checkpoint(local.study, folder / "checkpoint.msgpack") as checkpoint:
        return result_of(local.study, Course(local.study, entries=checkpoint).outcome)


def test_stored_study_files_keep_their_fingerprints_and_approvals(stored):
    study = read_study(stored / "study.toml")
    assert study.digest.hex() == "abbad5b57c4bb48a1833f40e7e97ea08ff421adb823bfce182d2ce68776066b4"
    assert read_card(stored / "a.card") == study.hospitals[0] and Ledger(stored / "a.ledger").is_approved(study.digest)
    assert Ledger(stored / "dp" / "scaling" / "a.ledger").is_approved(read_study(stored / "dp" / "study.toml").digest)
    (stored / "short.toml").write_text((stored / "study.toml").read_text().replace("reply_interval = 0.25", ""))
    assert read_study(stored / "short.toml").digest == study.digest != replace(study, format=2).digest


def test_an_unfinished_exact_study_takes_its_sums_again_and_is_verified(stored):
    local = parties(stored, stored, stored / "study.toml", read_policy(stored / "policy.toml"))
    result = finish(local, stored).only
    afresh = simulate([each.data[0] for each in local.hospitals.values()], local.study.settings)
    assert result.record.verified and np.array_equal(result.template, afresh.template)
    np.testing.assert_allclose(result.direct, np.load(stored / "result" / "direct.npy"), atol=5e-3)


@pytest.mark.parametrize("moment", ["scaling", "direct", "training"])
def test_an_unfinished_dp_study_goes_on_and_spends_nothing_more(stored, moment):
    folder = stored / "dp" / moment
    local = parties(stored, folder, stored / "dp" / "study.toml")
    result = finish(local, folder)
    found = [each.template for each in result.populations.values()]
    np.testing.assert_allclose(found, np.load(stored / "dp" / "templates.npy"), atol=0.15)
    assert not result["one"].record.verified and "begun by release 0.1.0" in repr(result["one"])
    for hospital in local.hospitals.values():
        (spent,) = hospital.ledger.studies()
        assert (spent.epsilon, spent.charged) == (200, 2 * (3 + 6 + 3 + 1))
        assert hospital.ledger.verified_log()[-1]["purpose"] == "receipt"


def test_a_finished_study_is_handed_over_as_it_was(stored):
    folder = stored / "finished"
    result = finish(parties(stored, folder, folder / "study.toml"), folder)
    assert np.array_equal(result.template, np.load(folder / "templates.npy")[0])


def test_a_hospital_that_never_answered_inherits_nothing(stored, tmp_path_factory):
    local = parties(stored, tmp_path_factory.mktemp("new"), stored / "dp" / "study.toml")
    entry = encode_entry(Inherited((stored / "dp" / "direct" / "checkpoint.msgpack").read_bytes()))
    with refused("false-result"):
        local.hospitals["a"].handle(messages.encode(messages.Follow(local.study.digest, 0, messages.News(0, (entry,)))))


def test_an_old_checkpoint_that_is_cut_short_or_foreign_is_kept(stored):
    study, path = read_study(stored / "study.toml"), stored / "checkpoint.msgpack"
    with pytest.raises(StorageError, match="another study"):
        Checkpoint(replace(study, id="other"), path)
    path.write_bytes(short := path.read_bytes()[:-5])
    with pytest.raises(StorageError, match="damaged"):
        Checkpoint(study, path)
    assert path.read_bytes() == short


@pytest.mark.parametrize(("marker", "content"), [(".study", b"\xab\xcd"), (".runs/experiment", b"abcd")])
def test_old_resume_markers_are_honoured(tmp_path, marker, content):
    (tmp_path / ".runs").mkdir()
    (tmp_path / marker).write_bytes(content)
    (tmp_path / "report.html").touch()
    with pytest.raises(StorageError, match="already exists"), held_folder(tmp_path, "ffff", overwrite=False):
        pass
    with held_folder(tmp_path, "abcd", overwrite=False, stale=["report.html"]):
        assert (tmp_path / "report.html").exists()


def test_stored_ledgers_and_results_open(stored, fedcbt):
    assert "unbounded" in fedcbt("ledger", "show", stored / "a.ledger")
    assert "is intact" in fedcbt("ledger", "log", stored / "a.ledger")
    assert "Report" in fedcbt("report", stored / "result")
    assert DGN.load(stored / "result" / "model.safetensors").network.regions == 4


@pytest.mark.parametrize(("kind", "tolerance"), [("exact", 1e-4), ("dp", 0.1)])
def test_a_study_of_format_2_resumes_to_its_stored_result(stored, kind, tolerance):
    """Its checkpoint is a transcript, so this fails if a phase, a statistic or the DP plan changes its meaning."""
    second = shutil.copytree(Path(__file__).parent / "stored" / "2", stored / "2")
    (second / "b.test-key").chmod(0o600)
    local = parties(stored, second / kind, second / kind / "study.toml")
    assert read_key(second / "b.test-key").card == read_card(second / "b.card") == local.study.hospitals[1]
    assert local.hospitals["a"].ledger.is_approved(local.study.digest)
    result, saved = finish(local, second / kind).only, read_result(second / kind / "result")
    assert result.record.verified and result.record.fingerprint == saved.summary.fingerprint
    np.testing.assert_allclose(result.template, saved.template, atol=tolerance)
