"""Files that released versions wrote. They are never regenerated: every later release must open them.

`stored/1` is an exact study that 0.1.0 stopped in its third round and then ran to its end. Its subfolders hold
other studies of the same hospitals, stopped after the hospitals had answered a sum and before it was saved.
`stored/2` holds two such studies in the formats of 0.2.0. `stored/freeze.py` wrote `stored/3`.
"""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from pilot import free_port

from fedcbt_secure import Settings, verify
from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.core.budget import gaussian_mu
from fedcbt_secure.core.keys import read_card, read_key
from fedcbt_secure.core.ledger import Cap, Entry, Ledger
from fedcbt_secure.earlier.ledgers import drawn_mu_squared
from fedcbt_secure.earlier.studies import read_earlier_study
from fedcbt_secure.errors import ProtocolError, StorageError
from fedcbt_secure.learning.torch_model import DGN
from fedcbt_secure.workspace import held_folder

# The folder of each checkpoint and its ledgers, and its study file.
STUDIES = {
    "1": "1/study.toml",
    "1/finished": "1/finished/study.toml",
    **{f"1/dp/{moment}": "1/dp/study.toml" for moment in ("scaling", "direct", "training")},
    **{f"2/{kind}": f"2/{kind}/study.toml" for kind in ("exact", "dp")},
}


@pytest.fixture(autouse=True)
def stored(tmp_path, fedcbt):
    shutil.copytree(Path(__file__).parent / "stored", tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.test-key"):
        path.chmod(0o600)
    for dump in tmp_path.rglob("a.ledger.sql"):
        with closing(sqlite3.connect(dump.with_suffix(""))) as ledger:
            ledger.executescript(f"PRAGMA synchronous = OFF; {dump.read_text()}")


def test_an_earlier_study_file_cannot_have_a_module_imported(fedcbt, monkeypatch, tmp_path):
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    Path("sent.toml").write_text(Path("2/dp/study.toml").read_text().replace('= "pairwise"', '= "planted:Sum"'))
    said = fedcbt("study", "new", "--from", "sent.toml", "--out", "new.toml", fails=True)
    assert not Path("ran").exists() and "protocol" in said


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(("folder", "file"), STUDIES.items())
def test_study_files_keep_their_fingerprints_and_approvals(fedcbt, folder, file):
    study = read_earlier_study(Path(file))
    assert Ledger(Path(folder, "a.ledger")).is_approved(study.digest)
    assert f"Fingerprint: {study.fingerprint}" in fedcbt("study", "show", file)
    assert study.fingerprint in fedcbt("verify", folder, "--study", file)


def test_every_part_of_the_second_formats_plan_is_in_its_fingerprint(fedcbt):
    """Release 0.2.0 gave this fingerprint to the stored file with these settings."""
    more = 'method = "dgn"\ncontrasts = ["age"]\ncovariates = ["age"]\nholdout = 0.2\nview_means = true'
    Path("old.toml").write_text(Path("2/dp/study.toml").read_text().replace('method = "auto"', more))
    assert "PNML-TXZL-WSKL-EXEE-NK4O-VFKN-4TKZ-4BR2" in fedcbt("study", "show", "old.toml")
    follow = ["study", "new", "--from", "old.toml", "--out", "new.toml"]
    assert "Declare age" in fedcbt(*follow, fails=True)
    fedcbt(*follow, "--range", "age=5:90")
    assert read_study(Path("new.toml")).settings.contrasts == ("age",)


def test_keys_and_cards_open():
    first, second = (read_earlier_study(Path(name)) for name in ("1/study.toml", "2/dp/study.toml"))
    assert read_key(Path("1/a.test-key"), lambda: "test").card == read_card(Path("1/a.card")) == first.hospitals[0]
    assert read_key(Path("2/b.test-key")).card == read_card(Path("2/b.card")) == second.hospitals[1]


@pytest.mark.parametrize("file", sorted(set(STUDIES.values())))
def test_a_successor_keeps_what_was_chosen_and_needs_a_new_approval(fedcbt, file):
    old = read_earlier_study(Path(file))
    assert "must approve the new fingerprint" in fedcbt("study", "new", "--from", file, "--out", "new.toml")
    new = read_study(Path("new.toml"))
    assert (new.format, new.hospitals, new.populations) == (3, old.hospitals, old.populations)
    assert (new.settings.epsilon, new.settings.rounds) == (old.settings.epsilon, old.settings.rounds)
    assert new.settings.reply_interval == Settings().reply_interval or old.settings.reply_interval != 0.25


@pytest.mark.parametrize("folder", ["1", "2/dp"])
def test_an_old_study_is_not_run_and_nothing_is_touched(fedcbt, folder):
    fedcbt("keygen", "lead")
    fedcbt("study", "new", "--from", STUDIES[folder], "--coordinator", "lead.card", "--out", "new.toml")
    before, address = contents(), f"127.0.0.1:{free_port()}"
    lead = ["--key", "lead.key", "--listen", address, "--wait", "0.1", "--out", folder, "--overwrite"]
    hospital = ["1/b.npz", "--key", "1/b.test-key", "--ledger", f"{folder}/a.ledger", "--connect", address, "--check"]
    for command in (["coordinator", STUDIES[folder], *lead], ["coordinator", "new.toml", *lead]):
        assert "`fedcbt verify` opens it" in fedcbt(*command, fails=True)
    assert "study new --from" in fedcbt("hospital", STUDIES[folder], *hospital, fails=True)
    assert contents() == before


def test_a_successor_fits_under_the_cap_with_no_further_command(fedcbt):
    Path("cap.toml").write_text("epsilon_cap = 200")

    def check(epsilon, joins=False):
        fedcbt("study", "new", "--from", "2/dp/study.toml", "--epsilon", epsilon, "--out", "new.toml", "--overwrite")
        how = ["--approve", read_study(Path("new.toml")).fingerprint, "--out", "result"] if joins else ["--check"]
        own = ["1/b.npz", "--key", "2/b.test-key", "--ledger", "2/dp/b.ledger", "--policy", "cap.toml"]
        route = ["--connect", f"127.0.0.1:{free_port()}", "--wait", "0.1"]
        return fedcbt("hospital", "new.toml", *own, *route, *how, fails=True)

    refused = check(200)
    assert "past its cap" in refused and "Unreachable" in check(40)
    (spent,) = Ledger(Path("2/dp/b.ledger")).studies()
    assert (spent.is_closed, spent.epsilon) == (False, 200)
    assert "Unreachable" in check(40, joins=True)
    (spent,) = Ledger(Path("2/dp/b.ledger")).studies()
    assert spent.is_closed and 100 < spent.epsilon < 160
    assert f"at most epsilon {math.floor(200 - spent.epsilon)}." in refused


def test_what_was_drawn_is_charged_as_the_old_release_accounted_it():
    """Its summary has the noise of every release. Ten draws were made: all but the last two steps and the count."""
    study = read_earlier_study(Path("2/dp/study.toml"))
    releases = json.loads(Path("2/dp/result/summary.json").read_text())["privacy"]["releases"]
    drawn = sum(each["noise_multiplier"] ** -2 for each in releases[:10])
    assert drawn <= drawn_mu_squared(study, Ledger(Path("2/dp/a.ledger")).slots(study.digest)) <= 1.02 * drawn


def test_the_further_an_old_study_came_the_less_it_gives_back(fedcbt):
    def left(moment):
        assert "Closed" in fedcbt("ledger", "close", f"1/dp/{moment}/a.ledger", "1/dp/study.toml")
        return Ledger(Path(f"1/dp/{moment}/a.ledger")).studies()[0].epsilon

    assert 0 < left("scaling") < left("direct") < left("training") <= 200
    assert "closed already" in fedcbt("ledger", "close", "1/dp/direct/a.ledger", "1/dp/study.toml", fails=True)
    assert "has not begun" in fedcbt("ledger", "close", "2/dp/a.ledger", "1/dp/study.toml", fails=True)
    fedcbt("ledger", "close", "2/exact/a.ledger", "2/exact/study.toml")
    assert "unbounded" in fedcbt("ledger", "show", "2/exact/a.ledger")


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_a_closed_study_keeps_what_it_drew_and_draws_no_more(share):
    ledger, entry = Ledger(Path("new.ledger")), Entry(bytes(32), "first", "default", 8, 1e-5, b"cohort", (b"who",))
    ledger.enter(entry, Cap(), allow_change=False)
    for slot in "ab" if share else "":
        ledger.charge(entry.study, slot, share / 2 * gaussian_mu(8, 1e-5) ** 2, b"noised")
    after = ledger.close(entry.study).after
    assert (gaussian_mu(after, 1e-5) / gaussian_mu(8, 1e-5)) ** 2 == pytest.approx(share, abs=1e-6)
    for attempt in (
        lambda: ledger.charge(entry.study, "c", 0.1, b""),
        lambda: ledger.keep_own_sum(entry.study, "c", 0.1, b""),
        lambda: Ledger(Path("new.ledger")).check(entry, Cap(), allow_change=False),
    ):
        with pytest.raises(ProtocolError, match="closed the study"):
            attempt()


def test_old_checkpoints_are_listed_and_exported(fedcbt):
    fedcbt("verify", "1/finished", "--out", "first")
    template = np.load("first/state-outcome-populations-0-template.npy")
    assert np.array_equal(template, np.load("1/finished/templates.npy")[0])
    assert "sum/0/headcount/0" in fedcbt("verify", "2/exact", "--out", "second")
    arrays = verify("2/exact").arrays
    assert len(list(Path("second").glob("*.npy"))) == len(arrays) == 16
    # As release 0.2.0 decodes them.
    assert np.load("second/1-sum-0-headcount-0.npy").tolist() == [30, 0]
    assert arrays["5/sum/0/direct/0"][:2] == pytest.approx([0.0713382, 4.33170732])
    assert arrays["16/sum/0/train/0"][:2] == pytest.approx([-0.03510723, -0.03589495])
    assert verify("2/dp").arrays["5/sum/0/direct/0"][:2] == pytest.approx([-1.00776863, 15.64725971])
    assert "is not the study of" in fedcbt("verify", "2/exact", "--study", "2/dp/study.toml", fails=True)


@pytest.mark.parametrize(
    ("folder", "change"), [("1", lambda each: each[:-5]), ("2/dp", lambda each: each[:999] + b"?" + each[1000:])]
)
def test_a_damaged_old_checkpoint_is_named_and_kept(fedcbt, folder, change):
    path = Path(folder, "checkpoint.msgpack")
    path.write_bytes(content := change(path.read_bytes()))
    assert "damaged" in fedcbt("verify", folder, fails=True) and path.read_bytes() == content


@pytest.mark.parametrize(("marker", "content"), [(".study", b"\xab\xcd"), (".runs/experiment", b"abcd")])
def test_old_resume_markers_are_honoured(tmp_path, marker, content):
    (tmp_path / ".runs").mkdir()
    (tmp_path / marker).write_bytes(content)
    (tmp_path / "report.html").touch()
    with pytest.raises(StorageError, match="already exists"), held_folder(tmp_path, "ffff", overwrite=False):
        pass
    with held_folder(tmp_path, "abcd", overwrite=False, stale=["report.html"]):
        assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("folder", ["1", "2/exact"])
def test_stored_ledgers_open(fedcbt, folder):
    assert "unbounded" in fedcbt("ledger", "show", f"{folder}/a.ledger")
    assert "is intact" in fedcbt("ledger", "log", f"{folder}/a.ledger")


@pytest.mark.parametrize("folder", ["1/result", "2/exact/result", "2/dp/result"])
def test_stored_results_are_reported_and_exported(fedcbt, folder):
    assert "Report" in fedcbt("report", folder)
    assert "Wrote to" in fedcbt("export", folder, "--out", "exported")
    if "dp" not in folder:
        assert DGN.load(Path(folder, "model.safetensors")).network.regions == 4


@pytest.mark.parametrize("kind", ["exact", "dp"])
def test_the_third_format_opens(fedcbt, kind):
    assert "is intact" in fedcbt("ledger", "log", f"3/{kind}/a.ledger")
    assert "finished" in fedcbt("status", f"3/{kind}")
    assert "Wrote to" in fedcbt("export", f"3/{kind}", "--out", "exported")


@pytest.mark.parametrize("kind", ["exact", "dp"])
def test_the_third_format_keeps_its_fingerprints_and_verifies(kind):
    """This fails if an analysis changes its plan or its meaning. Such a change needs a new version of it."""
    if not Path("3/fingerprints.txt").exists():
        pytest.skip("these plans are in no release yet: pin them with stored/freeze.py --pin")
    assert f"{kind} {verify(f'3/{kind}').fingerprint}" in Path("3/fingerprints.txt").read_text()
    assert Ledger(Path(f"3/{kind}/a.ledger")).is_approved(read_study(Path(f"3/{kind}/this-study.toml")).digest)
