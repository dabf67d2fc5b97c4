"""The DGN in PyTorch Geometric: for GPUs, for loading a trained model, and as the kernel's oracle."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn
from torch_geometric.nn import NNConv

from ..arguments import checked
from ..data.subjects import edge_ends, to_edges, to_matrix
from ..errors import DataError, StorageError
from .kernel import convolve, convolve_backward
from .model_file import model_bytes
from .network import Backward, Network


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        return torch.from_numpy(convolve(*(tensor.detach().numpy() for tensor in inputs)))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        nodes, edges, filters, root, _ = (tensor.detach().numpy() for tensor in context.saved_tensors)
        for_nodes, *per_subject = convolve_backward(nodes, edges, filters, root, upstream.numpy())
        return (
            torch.from_numpy(for_nodes),
            None,
            *(torch.from_numpy(each.sum(axis=0)) for each in per_subject),
        )


class FusedNNConv(NNConv):
    """An `NNConv`, parameter for parameter, with a fast path for batches of complete graphs."""

    def __init__(self, in_channels: int, out_channels: int, views: int) -> None:
        edge_network = nn.Sequential(nn.Linear(views, in_channels * out_channels), nn.ReLU())
        super().__init__(in_channels, out_channels, edge_network, aggr="mean")

    def fused(self, nodes: Tensor, edges: Tensor) -> Tensor:
        """Nodes [S, R, in] and edges [S, V, E] to [S, R, out], on the CPU. Edges get no gradient."""
        linear = self.nn[0]
        filters = torch.cat([linear.weight.T, linear.bias[None]]).view(-1, self.in_channels, self.out_channels)
        return _Convolve.apply(nodes, edges, filters, self.lin.weight.T, self.bias)


class DGN(nn.Module):
    """Maps networks [S, R, R, V], already divided by the study's divisors, to templates [S, R, R]."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.layers = nn.ModuleList(FusedNNConv(*channels, network.views) for channels in network.channels)
        if network.region_features:
            for name in ("start", "gain", "offset"):
                self.register_parameter(name, nn.Parameter(torch.zeros(network.shapes[name])))
        self.load_weights(network.initial_weights(0))

    @classmethod
    @checked()
    def load(cls, path: str | Path) -> Self:
        """The model in a study's `model.safetensors`, which must match the summary beside it, if there is one."""
        try:
            return cls._from_state(load(model_bytes(Path(path))))
        except (SafetensorError, KeyError, IndexError, TypeError, ValueError, RuntimeError):
            raise StorageError(f"{path} is damaged, or is not a study's model. Give its model.safetensors.") from None

    @classmethod
    def _from_state(cls, state: dict[str, Tensor]) -> Self:
        if not all(each.dtype == torch.float32 and each.isfinite().all() for each in state.values()):
            raise ValueError
        widths = tuple(len(state[f"layers.{n}.bias"]) for n in range(len(state)) if f"layers.{n}.bias" in state)
        regions, features = state["start"].shape if "start" in state else (2, 0)
        network = Network(regions, state["layers.0.nn.0.weight"].shape[1], widths, features)
        if network.size != sum(each.numel() for each in state.values()):
            raise ValueError
        model = cls(network)
        model.load_state_dict(state)
        return model

    def load_weights(self, weights: np.ndarray) -> None:
        state = self.network.state_dict(weights)
        self.load_state_dict({name: torch.from_numpy(values) for name, values in state.items()})

    def forward(self, graphs: Tensor, *, fused: bool | None = None) -> Tensor:
        """Uses the fused kernel on the CPU, and stock `NNConv` elsewhere or if `fused` is false."""
        self._require_networks(graphs)
        subjects, regions, _, views = graphs.shape
        apart = 1 - torch.eye(regions, device=graphs.device)
        start = self.start if self.network.region_features else graphs.new_ones(regions, 1)
        nodes = start.expand(subjects, -1, -1)
        if graphs.device.type == "cpu" if fused is None else fused:
            edges = graphs[:, *edge_ends(regions)].transpose(1, 2)
            layers = [partial(layer.fused, edges=edges) for layer in self.layers]
        else:
            pairs = torch.cartesian_prod(*[torch.arange(regions, device=graphs.device)] * 2).T
            index = torch.cat([pairs + subject * regions for subject in range(subjects)], dim=1)
            features = (graphs * apart[..., None]).reshape(-1, views)
            layers = [partial(layer, edge_index=index, edge_attr=features) for layer in self.layers]
            nodes = nodes.flatten(0, 1)
        for number, layer in enumerate(layers):
            nodes = layer(nodes).relu() if self.network.rectifies(number) else layer(nodes)
        nodes = nodes.view(subjects, regions, -1)
        distances = (nodes[:, :, None] - nodes[:, None]).abs().sum(dim=3)
        return (distances * self.gain + self.offset) * apart if self.network.region_features else distances

    def _require_networks(self, graphs: Tensor) -> None:
        """The kernel does not check its bounds. Without region features a model fits any atlas."""
        found = tuple(graphs.shape) if isinstance(graphs, Tensor) and graphs.is_floating_point() else ()
        regions = found[1] if len(found) == 4 and not self.network.region_features else self.network.regions
        if found[1:] != (regions, regions, self.network.views):
            raise DataError(
                f"The model takes a tensor of floats [subjects, {regions}, {regions}, {self.network.views}], "
                f"not {found or type(graphs).__name__}."
            )


def stock_forward(network: Network, device: str, weights: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, Backward]:
    """`Network.forward` through stock `NNConv`, one subject at a time."""
    model = DGN(network).to(device)
    model.load_weights(weights)
    graphs = torch.from_numpy(to_matrix(edges)).to(device).permute(0, 2, 3, 1)
    with torch.no_grad():
        templates = np.stack([model(graph[None], fused=False)[0].cpu().numpy() for graph in graphs])

    def backward(upstream: np.ndarray) -> np.ndarray:
        gradients = np.empty((len(edges), network.size), np.float32)
        places = network.state_dict(np.arange(network.size))
        for graph, pull, gradient in zip(graphs, to_matrix(upstream / 2), gradients, strict=True):
            # The forward pass is repeated so that only one subject's filters are in memory.
            model.zero_grad()
            model(graph[None], fused=False)[0].backward(torch.from_numpy(pull).to(device))
            for name, parameter in model.named_parameters():
                gradient[places[name]] = parameter.grad.cpu().numpy()
        return gradients

    return np.ascontiguousarray(to_edges(templates)), backward
