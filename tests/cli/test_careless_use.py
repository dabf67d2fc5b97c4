"""Commands pointed at the wrong place lose nothing."""

import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from fedcbt_secure import read
from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.cli.coordinator import owner_of
from fedcbt_secure.core.keys import read_key
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.workspace import mark

STORED = Path(__file__).parent.parent / "stored" / "1"
DATA = ["data/a.npz", "data/b.npz", "data/c.npz"]


@pytest.fixture(autouse=True)
def files(fedcbt):
    Path("data").mkdir()
    for path in DATA:
        shutil.copy(STORED / Path(path).name, path)
    shutil.copytree(STORED / "result", "result")
    Path("participants.csv").write_text("subject,age\ns1,30\n")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "convert data/a.npz --out data/../data/a.npz",
        "simulate data --hospitals 3 --out data",
        "evaluate data --hospitals 3 --out data",
        "simulate data --phenotypes participants.csv --hospitals 3 --out .",
        "evaluate data/a.npz --template result --out result",
        "compare result result --out result",
    ],
)
def test_no_command_writes_over_its_input(fedcbt, command):
    before = contents()
    assert "would write to it" in fedcbt(*command.split(), "--overwrite", fails=True)
    assert contents() == before


@pytest.fixture
def hospital(fedcbt):
    for name in "abck":
        fedcbt("keygen", name)
    cards = ["a.card", "b.card", "c.card", "--coordinator", "k.card"]
    fedcbt("study", "new", *cards, "--like", DATA[0], "--no-dp", "--out", "study.toml")
    approval = ["--no-dp", "--approve", read_study(Path("study.toml")).fingerprint]
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        route = ["--connect", f"127.0.0.1:{unanswered.getsockname()[1]}", "--wait", 1]
        yield ["hospital", "study.toml", DATA[0], "--key", "a.key", *approval, *route, "--out", "result"]


def test_a_hospital_leaves_a_coordinators_checkpoint_alone(fedcbt, hospital, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fedcbt_secure.nodes.hospital_process.take_part", interrupted)
    Path("result/checkpoint.msgpack").write_text("a stopped study")
    assert "Stopped" in fedcbt(*hospital, "--overwrite", fails=True)
    assert Path("result/checkpoint.msgpack").exists()


def test_a_simulation_leaves_a_coordinators_checkpoint_alone(fedcbt, monkeypatch):
    monkeypatch.setattr("fedcbt_secure.api.save", lambda *_, **__: None)
    mark(Path("result"), "abcd")
    Path("result/checkpoint.msgpack").write_text("a stopped study")
    fedcbt("simulate", *DATA, "--method", "direct", "--out", "result", "--overwrite")
    assert Path("result/checkpoint.msgpack").read_text() == "a stopped study"


def test_another_result_in_a_hospitals_folder_does_not_pass_for_its_own(fedcbt, hospital):
    mark(Path("result"), owner_of(read_study(Path("study.toml")), read_key(Path("a.key"))))
    Path("result/report.html").touch()
    assert "another study's result" in fedcbt(*hospital, fails=True)


def test_a_deleted_ledger_does_not_count_as_new(fedcbt, hospital):
    Ledger(Path("a.ledger")).approve(bytes(32))
    Path("a.ledger").rename("moved")
    assert "deleted or moved" in fedcbt(*hospital, fails=True)
    Path("moved").rename("a.ledger")
    assert Ledger(Path("a.ledger")).is_approved(bytes(32))


def test_a_key_given_as_the_ledger_is_not_called_damaged(fedcbt, hospital):
    assert "is not a ledger" in fedcbt("ledger", "show", "a.key", fails=True)


def test_an_earlier_result_in_the_data_folder_is_not_read_as_subjects():
    Path("matrices/site").mkdir(parents=True)
    for number, graph in enumerate(read(DATA[0]).subjects.graphs()):
        np.save(f"matrices/site/s{number}.npy", graph[..., 0])
    before = read("matrices").ids
    shutil.copytree("result", "matrices/result")
    assert read("matrices").ids == before
