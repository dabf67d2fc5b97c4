"""The fused kernel against stock NNConv, one subject at a time: forward and backward, on one thread."""

import harness

import numpy as np
import torch

from fedcbt_secure import synthetic_hospitals
from fedcbt_secure.data.subjects import to_matrix
from fedcbt_secure.learning.network import Network
from fedcbt_secure.learning.torch_model import DGN


def compare(count: int, regions: int, at_least: float) -> None:
    (subjects,) = synthetic_hospitals(1, count, regions=regions, views=6)
    edges = subjects.edges(divisors=subjects.view_means().mean(axis=0))
    network = Network(regions, 6, (36, 24, 5))
    model, weights = DGN(network), network.initial_weights(0)
    graphs = torch.from_numpy(to_matrix(edges)).permute(0, 2, 3, 1).contiguous()

    def stock() -> None:
        for graph in graphs:
            model(graph[None], fused=False).sum().backward()

    def fused() -> None:
        templates, backward = network.forward(weights, edges)
        backward(np.ones_like(templates))

    slow, fast, through_torch = harness.fastest(stock, fused, lambda: model(graphs).sum().backward())
    print(
        f"{count} x {regions}: PyG loop {slow * 1e3:.1f} ms, fused {fast * 1e3:.1f} ms, fused under autograd "
        f"{through_torch * 1e3:.1f} ms"
    )
    harness.target(f"speed-up at {count} subjects x {regions} regions", slow / fast, at_least=at_least)


if __name__ == "__main__":
    torch.set_num_threads(1)
    compare(41, 35, at_least=6)
    compare(8, 148, at_least=15)
    harness.finish()
