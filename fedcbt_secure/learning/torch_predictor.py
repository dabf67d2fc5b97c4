"""Each subject's own gradient for any PyTorch model, and the trials that a model must pass before it reads one.

All subjects share one graph, so `torch.func.vmap` can run a model of one subject on many, sparse layers included.
"""

import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._python_dispatch import TorchDispatchMode

from ..errors import SettingsError
from ..text import shown
from .inputs import Array, Shape
from .own_model import described
from .predictors import Examples, Predictor
from .seeded import seeded_uniform

_MOST_WEIGHTS = 2**24
_TRIAL_SUBJECTS = 3
# `functional_call` puts weights into the model while it runs.
_ONE_AT_A_TIME = threading.RLock()


class GraphNetwork(nn.Module):
    """The built-in graph network: `GraphConv` layers over weighted edges, and a readout that also sees the input."""

    def __init__(self, regions: int, views: int, outputs: int = 1, widths: Sequence[int] = (8,)) -> None:
        from torch_geometric.nn import GraphConv

        super().__init__()
        self.layers = nn.ModuleList(GraphConv(*channels, aggr="mean") for channels in pairwise((views, *widths)))
        self.readout = nn.Linear(regions * (views + widths[-1]), outputs)
        nn.init.zeros_(self.readout.weight)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        hidden, weights = x, edge_attr.mean(dim=1)
        for layer in self.layers:
            hidden = layer(hidden, edge_index, weights).relu()
        return self.readout(torch.cat([x, hidden], dim=1).flatten())


class _Loss(nn.Module):
    """A model with its loss, which may use the model's weights too."""

    def __init__(self, model: nn.Module, outputs: int) -> None:
        super().__init__()
        self.model, self._outputs = model, outputs

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, target: Tensor | None) -> Tensor:
        output = self.model(x, edge_index, edge_attr)
        if output.numel() != self._outputs:
            raise ValueError(f"it gives {tuple(output.shape)}, and the study needs [{self._outputs}]")
        output = output.reshape(self._outputs)
        if target is None:
            return output
        usual = nn.functional.mse_loss if self._outputs == 1 else nn.functional.cross_entropy
        return getattr(self.model, "loss", usual)(output, target).reshape(())


class TorchPredictor(Predictor):
    """Runs the model in evaluation mode, so without dropout. It `is_vectorised` where `vmap` agrees with a loop."""

    def __init__(self, make: Callable[[], nn.Module], shape: Shape, seed: int, device: str = "cpu") -> None:
        check_device(device)
        self.shape, self._device, self.is_vectorised = shape, device, False
        self._edge_index = torch.from_numpy(shape.edge_index).to(device)
        try:
            with _alone():
                self._try_out(lambda: self._built(make, seed))
        except SettingsError:
            raise
        except Exception as fault:
            raise SettingsError(
                "The model fails on made-up input. It must be a torch.nn.Module made by CLASS(regions, views), whose "
                f"forward(x, edge_index, edge_attr) takes one subject. {described(fault)}"
            ) from None

    def outputs(self, change: Array, examples: Examples) -> Array:
        def of_one(x: Tensor, edge_attr: Tensor) -> Tensor:
            return self._call(weights, x, edge_attr, None)

        with _alone(), torch.no_grad():
            weights = self._weights(change)
            return self._each(of_one, self._tensors(examples), self.shape.outputs)

    def gradients(self, change: Array, examples: Examples, targets: Array) -> tuple[Array, Array]:
        with _alone():
            tensors = *self._tensors(examples), self._targets(targets)
            rows = self._each(self._loss_and_gradient(self._weights(change)), tensors, 1 + self.size)
        return rows[:, 0], rows[:, 1:]

    def state_dict(self, change: Array) -> dict[str, Array]:
        with _alone():
            weights = self._weights(change)
            # Tied weights have several names, and one entry.
            trained = {id(each): weights.get(name, each) for name, each in self._module.named_parameters()}
            state = self._module.model.state_dict(keep_vars=True)
            return {name: trained.get(id(each), each).detach().cpu().numpy().copy() for name, each in state.items()}

    def change_to(self, state: dict[str, Array]) -> Array:
        parts = [state[name.removeprefix("model.")].ravel() for name in self._initial]
        return np.concatenate(parts) - _flat(self._initial).cpu().numpy()

    def _each(self, of_one: Callable[..., Tensor], tensors: Sequence[Tensor], width: int) -> Array:
        """What a model raises on one subject is about that subject, so it costs that row, and is told to nobody."""
        if self.is_vectorised and len(tensors[0]) > 1:
            with suppress(Exception):
                return vmap(of_one)(*tensors).cpu().numpy()
        rows = np.full((len(tensors[0]), width), np.nan, np.float32)
        for row, subject in zip(rows, zip(*tensors, strict=True), strict=True):
            with suppress(Exception):
                row[:] = of_one(*subject).cpu().numpy()
        return rows

    def _loss_and_gradient(self, weights: dict[str, Tensor]) -> Callable[..., Tensor]:
        def of_one(*subject: Tensor) -> Tensor:
            if self.is_vectorised:
                gradients, loss = grad_and_value(self._call)(weights, *subject)
            else:  # plain autograd takes layers that torch.func does not
                leaves = {name: each.detach().requires_grad_() for name, each in weights.items()}
                loss = self._call(leaves, *subject)
                parts = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
                gradients = dict(zip(leaves, parts, strict=True))
            return torch.cat([loss.detach()[None], _flat(gradients)])

        return of_one

    def _call(self, weights: dict[str, Tensor], x: Tensor, edge_attr: Tensor, target: Tensor | None) -> Tensor:
        # The index is copied, so that no model can leave anything in it for the next subject.
        return functional_call(self._module, weights, (x, self._edge_index.clone(), edge_attr, target))

    def _weights(self, change: Array) -> dict[str, Tensor]:
        parts = torch.tensor(change, device=self._device).split([each.numel() for each in self._initial.values()])
        return {
            name: each + part.view_as(each) for (name, each), part in zip(self._initial.items(), parts, strict=True)
        }

    def _tensors(self, examples: Examples) -> tuple[Tensor, Tensor]:
        edges = torch.from_numpy(examples.edges()).to(self._device).transpose(1, 2)
        return torch.tensor(self.shape.nodes(examples.features), device=self._device), torch.cat([edges, edges], dim=1)

    def _targets(self, targets: Array) -> Tensor:
        tensor = torch.tensor(targets, device=self._device)
        return tensor.float()[:, None] if self.shape.outputs == 1 else tensor.long()

    def _made_up(self) -> tuple[Examples, Array]:
        random, shape = np.random.default_rng(0), self.shape
        features = random.standard_normal((_TRIAL_SUBJECTS, shape.views, shape.features), np.float32)
        edges = random.standard_exponential((_TRIAL_SUBJECTS, shape.views, sum(shape.edges)), np.float32)
        return Examples(features, edges.copy), np.arange(_TRIAL_SUBJECTS) % 2

    def _built(self, make: Callable[[], nn.Module], seed: int) -> _Loss:
        with torch.random.fork_rng(devices=[]), _SeededDraws(seed):
            torch.default_generator.manual_seed(seed)
            module = _Loss(make(), self.shape.outputs)
            if any(map(nn.parameter.is_lazy, module.parameters())):
                x, edge_attr = (each[0].cpu() for each in self._tensors(self._made_up()[0]))
                module(x, self._edge_index.cpu(), edge_attr, None)
        return module.to(self._device).eval()

    def _adopt(self, module: _Loss) -> None:
        self._module = module
        self._initial = {name: each.detach() for name, each in module.named_parameters() if each.requires_grad}
        self.size = sum(each.numel() for each in self._initial.values())

    def _try_out(self, build: Callable[[], _Loss]) -> None:
        """On made-up subjects, so that a refusal tells nothing of real ones."""
        examples, targets = self._made_up()
        subjects = list(zip(*self._tensors(examples), self._targets(targets), strict=True))

        def rows(order: Sequence[int]) -> Tensor:
            of_one = self._loss_and_gradient(self._weights(np.zeros(self.size, np.float32)))
            found = {place: of_one(*(each.clone() for each in subjects[place])) for place in order}
            return torch.stack([found[place] for place in sorted(found)])

        self._adopt(first := build())
        _require_trainable(first, self._initial)
        before = _state_of(first)
        if _state_of(second := build(), only_tensors=True) != _state_of(first, only_tensors=True):
            raise SettingsError(
                "The model starts from other weights each time, so hospitals would not agree. Draw them with "
                "torch.nn.init, torch.rand or torch.randn."
            )
        in_turn = rows(range(_TRIAL_SUBJECTS))
        if not in_turn.isfinite().all():
            raise SettingsError(
                "The model's loss or gradient is not finite on made-up input, so it would learn nothing. Look for a "
                "root, a logarithm or a norm at zero or below: x is standardised, and so half of it is negative."
            )
        with torch.random.fork_rng(devices=[]):
            first.train()
            rows([0])
        self._adopt(second)
        if _state_of(first.eval()) != before or not _are_close(rows(range(_TRIAL_SUBJECTS)[::-1]), in_turn):
            raise SettingsError(
                "The model keeps state from one subject to the next, or draws random numbers, so a subject's gradient "
                "would not be its own. Remove running statistics, caches and counters from forward()."
            )
        self._adopt(build())
        self.is_vectorised = True
        try:
            of_one = self._loss_and_gradient(self._weights(np.zeros(self.size, np.float32)))
            self.is_vectorised = _are_close(vmap(of_one)(*map(torch.stack, zip(*subjects, strict=True))), in_turn)
        except Exception:
            self.is_vectorised = False
        self.slope = self._slope(subjects)

    def _slope(self, subjects: Sequence[tuple[Tensor, ...]]) -> float:
        """From the gap between the gradients for two targets, so that it is in the units of the model's own loss."""
        of_one = self._loss_and_gradient(self._weights(np.zeros(self.size, np.float32)))
        targets = self._targets(np.arange(2))
        gaps = [(of_one(x, edges, targets[0]) - of_one(x, edges, targets[1]))[1:] for x, edges, _ in subjects]
        return max(float(torch.stack(gaps).norm(dim=1).mean()) / (2 if self.shape.outputs == 1 else 2**0.5), 1e-6)


class _SeededDraws(TorchDispatchMode):
    """Keeps a model's own way to draw its weights, but feeds it a stream that is the same on every machine."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._draws = seed, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outcome, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if name not in ("uniform_", "rand", "rand_like", "normal_", "randn", "randn_like") or not outcome.numel():
            return outcome
        self._draws += 1
        draws = seeded_uniform(outcome.numel(), "predictor", self._seed, self._draws)
        given = list(args[1:3]) if name.endswith("_") else []
        first, second = given + [0.0, 1.0][len(given) :]
        if name in ("uniform_", "rand", "rand_like"):
            draws = first + (second - first) * draws
        else:
            draws = first + second * np.vectorize(NormalDist().inv_cdf)(np.maximum(draws, 2.0**-53))
        return outcome.copy_(torch.from_numpy(draws).view(outcome.shape))


def check_device(device: str) -> None:
    if not (named := re.fullmatch(r"cpu(?::0)?|cuda(?::(\d))?", device)):
        raise SettingsError(f"There is no device {shown(device)}. Choose cpu or cuda.")
    if device.startswith("cuda") and int(named[1] or 0) >= torch.cuda.device_count():
        raise SettingsError(f"This PyTorch sees no CUDA device {device!r}. Install a CUDA build, or use --device cpu.")


def _require_trainable(module: nn.Module, weights: dict[str, Tensor]) -> None:
    if any(isinstance(layer, _BatchNorm) for layer in module.modules()):
        raise SettingsError("Batch normalisation mixes subjects, so no gradient would be one subject's. Use LayerNorm.")
    size = sum(each.numel() for each in weights.values())
    if not 0 < size <= _MOST_WEIGHTS or any(each.dtype != torch.float32 for each in weights.values()):
        raise SettingsError(f"A model needs 1 to {_MOST_WEIGHTS:,} weights to train, in float32. This has {size:,}.")


def _state_of(module: nn.Module, *, only_tensors: bool = False) -> list[object]:
    """All weights and buffers, and whatever else the layers hold in plain attributes."""

    def frozen(value: object) -> object:
        if isinstance(value, Tensor | np.ndarray):
            return np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value).tobytes()
        if isinstance(value, dict | list | tuple):
            return list(map(frozen, value.items() if isinstance(value, dict) else value))
        return value if isinstance(value, int | float | str) else type(value)

    return [frozen(module.state_dict()), *(frozen(vars(layer)) for layer in module.modules() if not only_tensors)]


def _flat(parts: dict[str, Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in parts.values()])


def _are_close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-4 * second.abs().max())


@contextmanager
def _alone() -> Iterator[None]:
    """On one thread, since sums depend on their order, and with no warning, since one may be about a subject."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
