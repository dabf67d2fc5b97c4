"""The sparse graph keeps its stated bounds, and the sum over it opens exactly when it should."""

from itertools import combinations
from math import comb

import networkx
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from helpers import refused
from hypothesis import given, settings
from hypothesis import strategies as st
from pilot import Pilot
from scipy.stats import hypergeom

from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.errors import FedCBTError
from fedcbt_secure.secagg import Bounds, FixedPoint, LocalGroup, SparseMask, shamir
from fedcbt_secure.secagg.double_mask import pack, unpack
from fedcbt_secure.secagg.local import drive
from fedcbt_secure.secagg.masks import digest
from fedcbt_secure.secagg.neighbours import neighbourhoods

VECTORS = np.random.default_rng(0).uniform(-1, 1, (20, 5))
NAMES = tuple(map(str, range(20)))


@pytest.fixture(scope="module")
def group():
    return LocalGroup(20, SparseMask(seed=b"fixed"))


def keeps(bounds, parties, degree, threshold):
    """The specification's two bounds, by scipy."""
    colluders, dropouts = bounds.colluders(parties), bounds.dropouts(parties)
    split = comb(parties, 2) * hypergeom.pmf(degree, parties, colluders + dropouts, degree)
    exposed = parties * hypergeom.sf(threshold - 1, parties - 1, colluders, degree)
    lost = parties * hypergeom.sf(degree - threshold, parties - 1, dropouts, degree)
    return (split + exposed <= 2.0**-bounds.secrecy_bits) & (lost <= 2.0**-bounds.success_bits)


@pytest.mark.parametrize("parties", [10, 37, 100, 1000])
@pytest.mark.parametrize(
    "bounds",
    [
        Bounds(),
        Bounds(colluding=0.2, dropping=0.05),
        Bounds(colluding=0, dropping=1 / 3, secrecy_bits=10, success_bits=5),
    ],
)
def test_the_design_is_the_least_that_keeps_the_bounds(bounds, parties):
    design = bounds.design(parties)
    kept = keeps(bounds, parties, design.degree, np.arange(1, design.threshold + 1))
    assert kept[-1] and not kept[:-1].any()
    assert not keeps(bounds, parties, design.degree - 2, np.arange(1, design.degree)).any()


@pytest.mark.parametrize(("degree", "removed"), [(2, 2), (4, 3), (4, 4), (4, 6), (6, 7)])
def test_the_graph_splits_no_more_often_than_the_specification_says(degree, removed):
    graph = networkx.Graph(neighbourhoods(NAMES[:12], b"", degree))
    splits = [not networkx.is_connected(graph.subgraph(kept)) for kept in combinations(graph, 12 - removed)]
    assert np.mean(splits) <= comb(12, 2) * comb(removed, degree) / comb(12, degree)
    assert any(splits) == (removed >= degree)


@given(st.integers(3, 60), st.binary(max_size=4))
def test_neighbours_are_mutual_and_as_many_as_designed(parties, seed):
    degree = Bounds().design(parties).degree
    found = neighbourhoods([f"party {number}" for number in range(parties)], seed, degree)
    assert all(len(near) == degree + 1 and own in near for own, near in found.items())
    assert all(own in found[peer] for own, near in found.items() for peer in near)


def test_each_group_draws_its_own_graph():
    assert len({tuple(SparseMask().peers(NAMES, "0")) for _ in range(5)}) > 1


def test_parties_meet_only_their_neighbours():
    group = LocalGroup(20, "sparse-mask")
    assert group.pairs == 20 * 6 // 2
    stranger = next(name for name in NAMES[1:] if name not in group.protocol.peers(NAMES, "0"))
    with refused("missing-key"):
        group.parties["0"].secret_with(stranger)


@settings(max_examples=25)
@given(st.dictionaries(st.sampled_from(NAMES), st.integers(0, 3), max_size=4))
def test_the_sum_holds_exactly_those_who_sent_a_vector(group, leaving):
    opened = group.sum(VECTORS, bound=1, leaving=leaving)
    expected = [number for number in range(20) if leaving.get(str(number), 4) > 2]
    assert list(map(int, opened.contributors)) == expected
    np.testing.assert_allclose(opened.total, VECTORS[expected].sum(axis=0), atol=1e-6)


@pytest.mark.parametrize("stage", range(4))
def test_one_dropout_more_than_the_bounds_allow_keeps_the_sum_shut(group, stage):
    with pytest.raises(FedCBTError, match="Only 15 hospitals are left, and the sum needs 16"):
        group.sum(VECTORS, bound=1, leaving=dict.fromkeys(NAMES[:5], stage))


def test_a_secret_whose_holders_have_gone_is_an_error_and_no_wrong_sum():
    protocol = SparseMask(Bounds(secrecy_bits=1, success_bits=1), b"fixed")
    holders = ["0", *protocol.peers(NAMES, "0")]
    with refused("below-threshold") as caught:
        LocalGroup(20, protocol).sum(VECTORS, bound=1, leaving=dict.fromkeys(holders[:4], 3))
    assert "needs 2" in str(caught.value)


def test_a_sum_without_some_parties_closes_the_ring():
    group = LocalGroup(20, "sparse-mask")
    task = group.new_sum(5, FixedPoint.fitting(1, 20), without=NAMES[:3])
    opened = drive(group.protocol, task, group.hospitals(task, VECTORS))
    np.testing.assert_allclose(opened.total, VECTORS[3:].sum(axis=0), atol=1e-6)


def test_a_party_shares_its_secrets_with_no_stranger(group):
    task = group.new_sum(5, FixedPoint.fitting(1, 20))
    hospitals = group.hospitals(task, VECTORS)
    adverts = {int(name) + 1: advert for name, advert in hospitals(0, dict.fromkeys(NAMES, b"")).items()}
    with refused("bad-list"):
        hospitals(1, {"0": pack(adverts)})


def test_a_lying_coordinator_gets_both_secrets(group):
    task = group.new_sum(5, FixedPoint.fitting(1, 20))
    hospitals, collecting = group.hospitals(task, VECTORS), group.protocol.collect(task)
    adverts = hospitals(0, next(collecting))
    lists = collecting.send(hospitals(2, collecting.send(hospitals(1, collecting.send(adverts)))))
    neighbours = group.protocol.peers(NAMES, "0")

    def secret_of_the_first(messages):
        shares = [unpack(answer, shamir.SIZE)[1] for answer in hospitals(3, messages).values()]
        return shamir.combine(shares, shamir.lagrange_weights([int(name) + 1 for name in messages]))

    seed = secret_of_the_first({name: lists[name] for name in neighbours[:2]})
    mask_secret = secret_of_the_first({name: lists[name][2:] for name in neighbours[2:4]})
    assert digest("double-mask/commitment", task.context, seed) == adverts["0"][64:96]
    assert X25519PrivateKey.from_private_bytes(mask_secret).public_key().public_bytes_raw() == adverts["0"][32:64]


@pytest.mark.parametrize("name", ["sparse-mask", "fedcbt_secure.secagg:SparseMask"])
def test_no_study_file_can_name_it(tmp_path, name):
    Pilot(tmp_path, epsilon=1)
    path = tmp_path / "study.toml"
    path.write_text(path.read_text().replace('"pairwise"', f'"{name}"'))
    with pytest.raises(FedCBTError, match=r"protocol"):
        read_study(path)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: Bounds(colluding=-0.1),
        lambda: Bounds(dropping=float("nan")),
        lambda: Bounds(colluding=0.5, dropping=0.5),
        lambda: Bounds(secrecy_bits=10**9),
        lambda: Bounds(colluding=0.5).design(4),
        lambda: SparseMask(seed=7),
    ],
)
def test_impossible_bounds_are_refused(attempt):
    with pytest.raises(FedCBTError):
        attempt()
