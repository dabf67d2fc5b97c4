"""Adding up subjects' rows. With a clip, no subject moves the sum by more than 1."""

import math
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from .queries import Array, Outer, Rows

# Each query scales its rows by public values, so that one clip norm serves them all.
CLIP_NORM = 1.0
_GUARD = 1e-6  # against dividing by zero; it is Opacus's too

Parts = Sequence[Array | Outer]


def parts_of(rows: Rows, subjects: int, length: int) -> Parts:
    """Raises unless there is exactly one row of this length for each subject."""
    parts = [rows] if isinstance(rows, np.ndarray | Outer) else rows
    if any(factor.ndim != 2 or len(factor) != subjects for part in parts for factor in _factors(part)):
        raise TypeError("A query must give exactly one row for each subject.")
    if sum(math.prod(factor.shape[1] for factor in _factors(part)) for part in parts) != length:
        raise TypeError("A query's rows do not have the length that it stated.")
    return parts


def plain_sum(parts: Parts) -> Array:
    return np.concatenate(
        [
            (_wide(part.left).T @ _wide(part.right)).ravel()
            if isinstance(part, Outer)
            else part.sum(axis=0, dtype=np.float64)
            for part in parts
        ]
    )


def clipped_sum(parts: Parts) -> Array:
    """A row that is not finite counts as zero: one NaN would spoil the whole sum, and so tell of its subject."""
    factors = [[_wide(factor) for factor in _factors(part)] for part in parts]
    squares = sum(math.prod(np.einsum("ij,ij->i", each, each) for each in part) for part in factors)
    is_finite = np.isfinite(squares)
    if not is_finite.all():
        factors = [[factor[is_finite] for factor in part] for part in factors]
    scales = np.minimum(1, CLIP_NORM / (np.sqrt(np.asarray(squares)[is_finite]) + _GUARD))
    return np.concatenate(
        [((left.T * scales) @ right[0]).ravel() if right else scales @ left for left, *right in factors]
    )


def clipped_gradients(parts: Parts) -> Array:
    """The same for a round of DP-SGD, by Opacus. Only training pays the seconds that importing it takes."""
    import torch
    from opacus.optimizers import DPOptimizer

    # Float64 keeps the rounding of a long sum far below what one subject may add.
    rows = np.concatenate([formed_rows(part) for part in parts], axis=1, dtype=np.float64)
    rows[~np.isfinite(np.einsum("ij,ij->i", rows, rows))] = 0
    weights = torch.nn.Parameter(torch.zeros(rows.shape[1], dtype=torch.float64))
    optimiser = DPOptimizer(
        SimpleNamespace(param_groups=[{"params": [weights]}]),  # it takes no step, and torch's own import a compiler
        noise_multiplier=0,
        max_grad_norm=CLIP_NORM,
        expected_batch_size=None,
        loss_reduction="sum",
    )
    weights.grad_sample = torch.from_numpy(rows)
    optimiser.clip_and_accumulate()  # its noise has a 32-bit seed, so the gate adds its own
    return weights.summed_grad.numpy()


def _factors(part: Array | Outer) -> Sequence[Array]:
    return part if isinstance(part, Outer) else (part,)


def formed_rows(part: Array | Outer) -> Array:
    if isinstance(part, Outer):
        return (_wide(part.left)[:, :, None] * part.right[:, None]).reshape(len(part.left), -1)
    return part


def _wide(values: Array) -> Array:
    return values.astype(np.float64, copy=False)
