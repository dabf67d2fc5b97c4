import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pilot import COORDINATOR, Pilot

from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.core.keys import read_card, read_key
from fedcbt_secure.errors import SettingsError, StorageError
from fedcbt_secure.files import write_atomically

LAYOUT = ["--coordinator", "lead.card", "--atlas", "dkt", "--views", "ThickAvg,area", "--out", "study.toml"]
EXACT = [*LAYOUT, "--no-dp"]


@pytest.fixture
def cards(fedcbt):
    for name in ("lead", *"abcdef"):
        fedcbt("keygen", name)
    return [f"{name}.card" for name in "abcdef"]


def test_keys_are_private_optionally_encrypted_and_never_overwritten(fedcbt, monkeypatch):
    monkeypatch.setenv("FEDCBT_PASSPHRASE", "open sesame")
    fedcbt("keygen", "../St Mary", "--passphrase")
    path = Path("St_Mary.key")
    assert path.stat().st_mode & 0o777 == 0o600
    assert read_key(path, lambda: "open sesame").card == read_card(Path("St_Mary.card"))
    with pytest.raises(SettingsError, match="passphrase"):
        read_key(path, lambda: "wrong")
    assert "never overwritten" in fedcbt("keygen", "St Mary", fails=True)
    path.chmod(0o644)
    with pytest.raises(SettingsError, match="chmod 600"):
        read_key(path)


def test_the_fingerprint_follows_values_and_not_layout(fedcbt, cards):
    printed, path = fedcbt("study", "new", *cards, *EXACT, "--groups", "asd,control"), Path("study.toml")
    study, text = read_study(path), path.read_text()
    assert study.fingerprint in printed and study.cohorts == (("a", "b", "c"), ("d", "e", "f"))
    assert [each.name for each in study.populations] == ["asd-lh", "asd-rh", "control-lh", "control-rh"]
    path.write_bytes(b"\xef\xbb\xbf# a note\r\n" + text.replace(" = ", "=").replace("\n", "\r\n").encode())
    assert read_study(path).fingerprint == study.fingerprint
    path.write_text(text.replace("seed = 0", "seed = 1"))
    assert read_study(path).fingerprint != study.fingerprint and read_study(path).settings.seed == 1


def test_the_address_is_outside_the_fingerprint(fedcbt, cards):
    fedcbt("study", "new", *cards, *EXACT, "--address", "127.0.0.1:20001")
    path = Path("study.toml")
    study = read_study(path)
    path.write_text(path.read_text().replace(":20001", ":20002"))
    assert (study.address, read_study(path).address) == ("127.0.0.1:20001", "127.0.0.1:20002")
    assert read_study(path).fingerprint == study.fingerprint


def test_variables_must_be_declared_and_declaring_names_them(fedcbt, cards):
    assert "--range 'age=LOW:HIGH" in fedcbt("study", "new", *cards, *EXACT, "--covariates", "age", fails=True)
    assert "no analysis 'sizes'" in fedcbt("study", "new", *cards, *EXACT, "--analysis", "sizes", fails=True)
    fedcbt("study", "new", *cards, *EXACT, "--range", "age=5:90", "--levels", "sex=F,M", "--outcome", "subcortical")
    settings = read_study(Path("study.toml")).settings
    assert set(settings.covariates) == {"age", "sex"} and "lh_hippocampus" in settings.outcomes


def test_the_choice_of_protection_leads_to_dp(fedcbt, cards):
    said = fedcbt("study", "new", *cards, *LAYOUT, fails=True)
    assert said.index("--epsilon 8") < said.index("--epsilon 50") < said.index("--no-dp")


def test_a_card_keeps_what_is_not_restated(fedcbt):
    def holdings(*options):
        fedcbt("card", "a.card", *options)
        return (card := read_card(Path("a.card"))).views, card.groups

    fedcbt("keygen", "a", "--views", "area")
    assert holdings("--groups", "control") == (("area",), ("control",))
    assert holdings("--views", "volume") == (("volume",), ("control",))
    assert holdings() == ((), ())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"pairwise" #', '"plain" #', "cannot use the plain"),
        ('["a", "b", "c"],', '["a"], ["b", "c"],', "at least three"),
        ('["a", "b", "c"],', '["a", "b", "d"],', "exactly once"),
        ("epochs = 1", "epocs = 1", "unknown field `epocs`"),
        ("epochs = 1", "epochs = 0", "epochs must be"),
        ("format = 3", "format = 4", "format 4"),
        ("# epsilon =", "epsilon =", "[analyses]"),
        ("\ntemplate = ", "\ntemplate = 9", "[analyses]"),
    ],
)
def test_a_badly_edited_study_is_refused(fedcbt, cards, old, new, words):
    fedcbt("study", "new", *cards, *EXACT)
    Path("study.toml").write_text(Path("study.toml").read_text().replace(old, new))
    assert words in fedcbt("study", "show", "study.toml", fails=True)


def test_a_study_needs_three_hospitals(fedcbt, cards):
    assert "three hospitals" in fedcbt("study", "new", *cards[:2], *EXACT, fails=True)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("least_cohort = 4", "larger cohorts"),
        ("least_cohort = 2", "under three"),
        ("least_subjects = 13", "at least 13"),
        ("require_dp = true", "requires DP"),
        ("epsilon_cap = 5", "past its cap"),
        ("requires_dp = true", "unknown field"),
    ],
)
def test_the_policy_overrides_the_study(fedcbt, tmp_path, policy, words):
    (tmp_path / "hospital-1.policy.toml").write_text(policy)
    assert words in fedcbt(*Pilot(tmp_path).arguments("hospital-1"), "--wait", "0.2", fails=True)


def test_a_hospital_runs_only_what_it_approved(fedcbt, tmp_path):
    pilot = Pilot(tmp_path)
    approved = [*pilot.arguments("hospital-1"), "--wait", "0.2"]
    unapproved = [word for word in approved if word not in ("--approve", pilot.study.fingerprint)]
    assert "pass --no-dp" in fedcbt(*(word for word in approved if word != "--no-dp"), fails=True)
    assert "not approved" in fedcbt(*unapproved, fails=True)
    assert "does not have the fingerprint" in fedcbt(*unapproved, "--approve", "AAAA", fails=True)
    assert "Unreachable" in fedcbt(*approved, fails=True)
    assert "Unreachable" in fedcbt(*unapproved, fails=True)
    assert "Key not listed" in fedcbt(*approved, "--key", "coordinator.key", fails=True)
    assert "not that of the study's coordinator" in fedcbt(
        *pilot.arguments(COORDINATOR), "--key", "hospital-1.key", fails=True
    )


def test_a_coordinator_without_dp_needs_no_torch_and_help_needs_no_numpy(tmp_path):
    def modules_after(*arguments):
        code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import fedcbt_secure.__main__"
        return subprocess.run(
            [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True
        ).stdout.split()

    loaded = modules_after(*Pilot(tmp_path).arguments(COORDINATOR), "--wait", "0.1")
    assert "zmq" in loaded and "torch" not in loaded
    loaded = modules_after("--help")
    assert "simulate" in loaded and "numpy" not in loaded


def test_a_full_disk_is_a_clear_error_and_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "file", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="disk is full"):
        write_atomically(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
