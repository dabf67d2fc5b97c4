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
    assert (row["tag_bytes_up"], row["check_bytes_down"]) == (32, 32_032)
    assert row.keys() >= {f"{part}cpu_seconds" for part in ("", "setup_", "hybrid_", "tag_", "check_")}


def test_two_hundred_hospitals_complete_a_sum():
    assert measure(Case("pairwise", 200, 10), repeats=1).costs.max_error < 1e-5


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
    Path("mine.py").write_text(
        "from fedcbt_secure.secagg import Pairwise\nclass Mine(Pairwise):\n    round_trips = 1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    printed = fedcbt(
        "bench",
        "--protocol",
        "mine:Mine",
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
