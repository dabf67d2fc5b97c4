import numpy as np
import pytest
import torch
from torch_geometric.nn import NNConv

from fedcbt_secure import Settings, Sites, simulate, synthetic_hospitals
from fedcbt_secure.data.subjects import pooled, to_edges, to_matrix
from fedcbt_secure.errors import SettingsError
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.kernel import convolve
from fedcbt_secure.learning.network import Network
from fedcbt_secure.learning.torch_model import DGN, FusedNNConv, stock_forward
from fedcbt_secure.results.records import result_of

NETWORKS = [
    Network(35, 6, (36, 24, 5)),
    Network(9, 2, (16, 16, 16), 16),
    Network(2, 1, (3, 1)),
    Network(17, 8, (5, 33), 2),
]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max() + 1e-12)


@pytest.mark.parametrize(("regions", "views", "inputs", "outputs"), [(35, 6, 36, 24), (2, 1, 1, 1), (20, 8, 3, 17)])
def test_layer_equals_a_stock_nnconv_that_loads_its_weights(regions, views, inputs, outputs):
    torch.manual_seed(0)
    ours = FusedNNConv(inputs, outputs, views)
    torch.nn.init.normal_(ours.bias)
    edge_network = torch.nn.Sequential(torch.nn.Linear(views, inputs * outputs), torch.nn.ReLU())
    stock = NNConv(inputs, outputs, edge_network, aggr="mean")
    stock.load_state_dict(ours.state_dict())
    edges, upstream = torch.randn(3, views, regions * (regions - 1) // 2), torch.randn(3, regions, outputs)
    nodes = torch.randn(3, regions, inputs, requires_grad=True)
    index = torch.cartesian_prod(torch.arange(regions), torch.arange(regions)).T
    features = torch.from_numpy(to_matrix(edges.numpy())).permute(0, 2, 3, 1).reshape(3, -1, views)

    expected = torch.stack([stock(x, index, each) for x, each in zip(nodes, features, strict=True)])
    found = ours.fused(nodes, edges)

    assert_close(found.detach().numpy(), expected.detach().numpy())
    gradients = [
        torch.autograd.grad(out, [nodes, *layer.parameters()], upstream)
        for out, layer in ((found, ours), (expected, stock))
    ]
    assert_close(*(torch.cat([part.ravel() for part in each]).numpy() for each in gradients))


@pytest.mark.parametrize("network", NETWORKS)
def test_templates_and_per_subject_gradients_equal_the_stock_path(network):
    random = np.random.default_rng(1)
    edges = random.random((3, network.views, network.regions * (network.regions - 1) // 2), np.float32)
    weights = network.initial_weights(1) + random.normal(0, 0.02, network.size).astype(np.float32)
    upstream = random.normal(size=edges[:, 0].shape).astype(np.float32)
    (ours, our_backward), (stock, stock_backward) = (
        network.forward(weights, edges),
        stock_forward(network, "cpu", weights, edges),
    )
    assert_close(ours, stock)
    assert_close(our_backward(upstream), stock_backward(upstream))


def test_mismatched_shapes_never_reach_the_compiled_loops():
    zeros = [np.zeros(shape, np.float32) for shape in ((1, 5, 2), (1, 1, 9), (2, 2, 3), (2, 3), 3)]
    with pytest.raises(ValueError, match="do not fit"):
        convolve(*zeros)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("fused", [True, False])
def test_a_saved_model_draws_the_saved_template(tmp_path, recipe, fused):
    hospitals = synthetic_hospitals(3, 11, regions=6, views=2)
    result = simulate(hospitals, method="dgn", rounds=3, recipe=recipe, out=tmp_path).only
    edges, model = pooled(hospitals).edges(divisors=result.divisors), DGN.load(tmp_path / "model.safetensors")
    drawn = model(torch.tensor(to_matrix(edges).transpose(0, 2, 3, 1)), fused=fused).detach().numpy()
    closeness = (1 / np.linalg.norm(edges - to_edges(result.direct), axis=2)).sum(axis=1)
    assert_close(np.average(drawn, axis=0, weights=closeness), result.template)


def test_a_study_on_the_stock_path_gives_the_same_template():
    hospitals = synthetic_hospitals(3, 10, regions=5, views=2)
    expected = simulate(hospitals, rounds=2).template
    if not torch.cuda.is_available():
        with pytest.raises(SettingsError, match="no CUDA device"):
            simulate(hospitals, rounds=2, device="cuda")
    # Any device but plain "cpu" takes the stock path.
    local = LocalStudy(Sites.of(hospitals), Settings(rounds=2), device="cuda" if torch.cuda.is_available() else "cpu:0")
    found = result_of(local.study, local.run()).template
    np.testing.assert_allclose(found, expected, atol=2e-3)
