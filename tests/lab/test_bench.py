import json
from pathlib import Path

import pytest

from fedcbt_secure.errors import SettingsError
from fedcbt_secure.lab.bench import Case, measure


@pytest.mark.parametrize("sockets", [False, True])
@pytest.mark.parametrize(
    ("protocol", "dropout", "trips"),
    [("pairwise", 0, 1), ("pairwise", 0.2, 2), ("double-mask", 0.2, 5), ("sparse-mask", 0.2, 4)],
)
def test_costs_are_counted(protocol, dropout, trips, sockets):
    costs = measure(Case(protocol, 10, 8000, dropout, sockets=sockets), repeats=1).costs
    assert costs.round_trips == trips and 0 < costs.max_error < 1e-6
    assert 32_000 < costs.bytes_up <= 1.05 * 32_000 * (2 if trips == 2 else 1)


@pytest.mark.parametrize(("protocol", "neighbours"), [("plain", 0), ("pairwise", 19), ("sparse-mask", 6)])
def test_hybrid_keys_and_verification_have_columns(fedcbt, protocol, neighbours):
    row = json.loads(fedcbt("bench", "--protocol", protocol, "--hospitals", 20, "--dropout", 0.1, "--json"))
    # FIPS 203 gives ML-KEM-768 a key of 1,184 bytes and a ciphertext of 1,088; a signature has 64.
    assert (row["neighbours"], row["hybrid_bytes"]) == (neighbours, 1184 + neighbours * (1184 + 1088 + 64))
    assert (row["tag_bytes_up"], row["check_bytes_down"]) == (128, 64_128)
    assert row.keys() >= {f"{part}cpu_seconds" for part in ("", "setup_", "hybrid_", "tag_", "check_")}


def test_forty_hospitals_complete_a_sum():
    assert measure(Case("pairwise", 40, 10), repeats=1).costs.max_error < 1e-5


def test_only_the_protocols_that_suit_the_size_run_unless_one_is_named(fedcbt, monkeypatch):
    monkeypatch.setattr("fedcbt_secure.lab.bench.MOST_NEIGHBOUR_PAIRS", 100)
    printed = fedcbt("bench", "--hospitals", 20, "--values", 10)
    assert {line.split()[0] for line in printed.splitlines() if " 20 " in line} == {"plain", "sparse-mask", "Left"}
    assert "--protocol sparse-mask" in fedcbt("bench", "--protocol", "pairwise", "--hospitals", 20, fails=True)


def test_the_limits():
    Case("sparse-mask", 1000, 100_000, 0.1), Case("sparse-mask", 2000, 1), Case("double-mask", 500, 1)
    for too_large in [("sparse-mask", 2001, 1), ("double-mask", 501, 1), ("sparse-mask", 501, 1, 0, 0, True)]:
        with pytest.raises(SettingsError):
            Case(*too_large)


def test_a_researchers_protocol_gets_the_checks_and_the_report(fedcbt, tmp_path, monkeypatch):
    Path("benched.py").write_text(
        "from fedcbt_secure.secagg import Pairwise\nclass Mine(Pairwise):\n    round_trips = 1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    printed = fedcbt(
        "bench",
        "--protocol",
        "benched:Mine",
        "double-mask",
        "--hospitals",
        4,
        8,
        "--dropout",
        0,
        0.5,
        "--latency",
        1,
        "--check",
        "--out",
        "out",
    )
    assert "below-threshold" in printed and all(
        Path("out", name).exists() for name in ("bench.csv", "bench.json", "figures/hospitals.png")
    )
    assert "no protocol" in fedcbt("bench", "--protocol", "pairwize", fails=True)


def test_the_check_fails_masks_from_public_values(fedcbt, tmp_path, monkeypatch):
    Path("careless.py").write_text(
        "from fedcbt_secure.secagg import Pairwise\n"
        "from fedcbt_secure.secagg.masks import digest, masked_bytes\n"
        "class Public(Pairwise):\n"
        "    def contribute(self, task, party, words):\n"
        "        pairs = [sorted((party.name, peer)) for peer in task.participants if peer != party.name]\n"
        "        yield masked_bytes(words(), [(digest(a + b, task.context), a == party.name) for a, b in pairs])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    said = fedcbt("bench", "--protocol", "pairwise", "careless:Public", "--hospitals", 3, "--check", fails=True)
    assert "careless:Public fails the check" in said and "public values" in said


@pytest.mark.parametrize(("protocol", "trips"), [("pairwise", 1), ("double-mask", 5)])
def test_wall_time_counts_each_trip_and_one_hospitals_bytes(fedcbt, protocol, trips):
    options = f"--protocol {protocol} --hospitals 10 --latency 2000 --bandwidth 0.1 --json"
    row = json.loads(fedcbt("bench", *options.split()))
    on_the_link = 2 * trips + 8 * (row["bytes_up"] + row["bytes_down"]) / 100_000
    assert on_the_link < row["wall_seconds"] < on_the_link + row["cpu_seconds"] + 0.2


def test_sockets_wait_for_the_link():
    assert measure(Case("pairwise", 3, 8000, 0, 50, True, 2), repeats=1).costs.wall_seconds > 0.05 + 0.128


@pytest.mark.parametrize("bandwidth", [-1, "nan", "inf", 1e-9])
def test_an_impossible_bandwidth_is_refused(fedcbt, bandwidth):
    assert "Choose a bandwidth" in fedcbt("bench", "--bandwidth", bandwidth, fails=True)
