"""A hospital's three commands, waiting, and the coordinator's status."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from helpers import small_study, table_of
from pilot import COORDINATOR, Pilot, wait_for

from fedcbt_secure.analyses.study_file import write_study
from fedcbt_secure.cli import build_parser
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.lab.local_study import LocalLink
from fedcbt_secure.nodes.coordinator.attendance import Patience
from fedcbt_secure.nodes.coordinator.driver import Coordinator
from fedcbt_secure.transport import messages
from fedcbt_secure.transport.server import Server

CHECK = ["hospital", "study.toml", "--key", "hospital-1.key", "--check", "--no-dp", "--wait", "0.1"]
OWN_CODES = ["--covariate", "age=AGE", "--code", "sex=M:1,F:2", "--missing", "999"]


@pytest.fixture
def pilot(tmp_path, fedcbt):
    """A study with an address and covariates, and the first hospital's table in its own codes."""
    pilot = Pilot(tmp_path, subjects=14, covariates=["age", "sex"], ranges=["age=5:90 years"], levels=["sex=F,M"])
    write_study(tmp_path / "study.toml", msgspec.structs.replace(pilot.study, address=f"127.0.0.1:{pilot.port}"))
    ages = [999, *range(20, 33)]
    table = table_of(pilot.data[0]).assign(AGE=ages, months=[12 * age for age in ages], sex=[1, 2] * 7)
    table.to_csv("own.csv", index=False)
    return pilot


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--covariate", "age=AGE", "--missing", "999"], "--code sex="),
        (["--covariate", "age=AGE", "--code", "sex=M:1,F:2"], "--missing"),
        (["--covariate", "age=months", "--code", "sex=M:1,F:2", "--missing", "11988"], "5 to 90 years"),
        ([*OWN_CODES, "--covariate", "iq=AGE"], "covariates are: age, sex"),
    ],
)
def test_a_wrong_unit_or_code_stops_the_check(pilot, fedcbt, options, words):
    assert words in fedcbt(*CHECK, "own.csv", *options, fails=True)
    assert not Ledger(Path("hospital-1.ledger")).verified_log()
    assert "Give this hospital's DATA" in fedcbt(*CHECK, fails=True)


def test_data_options_are_typed_once_and_consent_each_time(pilot, fedcbt, monkeypatch, tmp_path):
    joined = []
    monkeypatch.setattr("fedcbt_secure.cli.hospital._take_part", lambda *arguments: joined.append(arguments))
    Path("strict.toml").write_text("least_subjects = 11")
    checked = fedcbt(*CHECK, "own.csv", *OWN_CODES, "--policy", "strict.toml", fails=True)
    assert f"no coordinator answered at 127.0.0.1:{pilot.port}" in checked

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    join = ["hospital", "../study.toml", "--key", "../hospital-1.key", "--out", "result"]
    assert "not approved" in fedcbt(*join, "--no-dp", "--wait", "0.1", fails=True)
    join += ["--approve", pilot.study.fingerprint]
    assert "pass --no-dp" in fedcbt(*join, "--wait", "0.1", fails=True)
    assert "13 subjects" in fedcbt(*join, "--no-dp")
    ((_, hospital, _, policy, route),) = joined
    assert sorted(hospital.groups[0].variables["age"]) == list(range(20, 33)) and policy.least_subjects == 11
    assert (route.address, route.wait) == (f"127.0.0.1:{pilot.port}", math.inf)


def test_a_check_obeys_no_coordinator(pilot, fedcbt):
    study = pilot.study
    keys = pilot.keys[COORDINATOR].transport, {each.name: each.transport_key for each in study.hospitals}
    with Server("127.0.0.1:0", *keys, messages.largest_message(study)) as server, ThreadPoolExecutor() as pool:
        pool.submit(lambda: server.send(server.receive(30)[0], messages.encode(messages.Deal(study.digest, 1))))
        said = fedcbt(*CHECK, "own.csv", *OWN_CODES, "--connect", server.address, "--wait", "20", fails=True)
    assert "answered a mere check with work" in said
    ledger = Ledger(Path("hospital-1.ledger"))
    assert [entry["purpose"] for entry in ledger.verified_log()] == ["check"] and not ledger.studies()


def test_a_proxys_password_is_not_remembered(pilot, fedcbt):
    fedcbt(*CHECK, "own.csv", *OWN_CODES, "--proxy", f"http://it:sesame@127.0.0.1:{pilot.port}", fails=True)
    (memory,) = Path().glob(".hospital-1.ledger.*.json")
    assert "own.csv" in memory.read_text() and "sesame" not in memory.read_text()


def test_status_shows_who_is_missing(pilot, fedcbt):
    assert "No coordinator has run" in fedcbt("status", ".", fails=True)
    pilot.options[COORDINATOR] = []  # it listens on the port of the study's address
    pilot.options["hospital-1"][:1] = ["own.csv", *OWN_CODES]
    with pilot:
        pilot.start(COORDINATOR, "hospital-1")
        wait_for(lambda: "hospital-1 connected" in pilot.log(COORDINATOR))
        checked = fedcbt(*CHECK, "own.csv", *OWN_CODES, "--key", "hospital-2.key", "--wait", "20")
        assert pilot.study.fingerprint in checked and "--key hospital-2.key --approve FINGERPRINT --no-dp" in checked
        wait_for(lambda: "has run --check" in fedcbt("status", COORDINATOR))
        assert "Missing: hospital-2, hospital-3." in fedcbt("status", COORDINATOR)
        pilot.kill("hospital-1")
        wait_for(lambda: "Missing: hospital-1, hospital-2, hospital-3." in fedcbt("status", COORDINATOR))
    assert "not running" in fedcbt("status", COORDINATOR)


class _LateLink(LocalLink):
    """The last hospital greets after three days of the link's clock."""

    def __init__(self, hospitals):
        super().__init__(hospitals)
        self.late, self.wakings, self.began_at = self._inbox.pop(), 0, 0.0

    def receive(self, timeout):
        if self.late and self.now() > 3 * 86_400:
            self.began_at, (greeting, self.late) = self.now(), (self.late, None)
            return greeting
        self.wakings += bool(self.late)
        return super().receive(timeout)


def test_a_coordinator_waits_for_days_and_seldom_wakes():
    options = build_parser().parse_args(["coordinator", "study.toml", "--key", "k", "--out", "o"])
    local = small_study(method="direct")
    link = _LateLink(local.hospitals)
    outcome = Coordinator(local.study, link, patience=Patience(wait=options.wait)).learn()
    assert outcome.hospitals["template"] == local.study.names and link.wakings < link.began_at / 10


def test_a_dropped_cohort_is_left_out_and_named(tmp_path, fedcbt, monkeypatch):
    pilot = Pilot(tmp_path, hospitals=6, regions=4, method="direct")
    assert "no hospital 'hospital-7'" in fedcbt(*pilot.arguments(COORDINATOR), "--drop", "hospital-7", fails=True)
    pilot.options[COORDINATOR] += ["--drop", "hospital-5"]
    for name in pilot.names[3:]:
        del pilot.keys[name]
    pilot.run_in_threads(monkeypatch)
    assert "Dropped from the study, and did not sign: hospital-4, hospital-5" in fedcbt("verify", COORDINATOR)
    own = fedcbt("verify", "hospital-1", "--checkpoint", f"{COORDINATOR}/checkpoint.msgpack")
    assert "Verified" in own and "this-hospital" in own
    assert "finished" in fedcbt("status", COORDINATOR)


def test_no_subject_is_read_outside_the_gate_before_the_receipt(tmp_path, fedcbt, monkeypatch):
    pilot = Pilot(
        tmp_path, regions=4, epsilon=50, reply_interval=0, norms=True, covariates=["age"], ranges=["age=5:90"]
    )
    for name, part in zip(pilot.names, pilot.data, strict=True):
        table_of(part).assign(age=range(20, 32)).to_csv(f"{name}.csv", index=False)
        pilot.options[name][0] = f"{name}.csv"
    last_sent = []

    def offsets(folder, name, *_):
        last_sent.append(Ledger(Path(f"{name}.ledger")).verified_log()[-1]["purpose"])

    monkeypatch.setattr("fedcbt_secure.results.norms.write_own_offsets", offsets)
    monkeypatch.setattr("fedcbt_secure.cli.hospital._draw_own_page", lambda *_: None)
    pilot.run_in_threads(monkeypatch)
    assert last_sent == ["receipt"] * 3
