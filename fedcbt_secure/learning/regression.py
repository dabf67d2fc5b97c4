"""The algebra of least squares from sums, for many features at once. The features are on the last axis."""

import numpy as np

Array = np.ndarray

# Columns have about size 1. One that keeps less than this of its sum of squares beside the others is collinear.
_COLLINEAR, _NOTHING = 1e-10, 1e-8


def inverse(gram: Array) -> tuple[Array, Array]:
    """A generalised inverse [p, p, K] of each X'X [p, p, K], and its rank [K]. Collinear columns get zeros.

    It is the sweep operator (Goodnight 1979), which NumPy runs for all K at once.
    """
    swept, kept = gram.copy(), np.zeros(gram.shape[1:], bool)
    for column in range(len(gram)):
        kept[column] = swept[column, column] > _COLLINEAR * gram[column, column] + _NOTHING
        reciprocal = kept[column] / np.where(kept[column], swept[column, column], 1)
        row = swept[column] * reciprocal
        swept -= swept[:, column, None] * row
        swept[column] = swept[:, column] = row
        swept[column, column] = -reciprocal
    return -swept * (kept[:, None] & kept), kept.sum(axis=0)


def whitening(covariance: Array, floor: float) -> Array:
    """[p, p] that gives columns a variance of 1. No direction counts as smaller than `floor`."""
    sizes, directions = np.linalg.eigh((covariance + covariance.T) / 2)
    return directions / np.sqrt(np.maximum(sizes, floor)) @ directions.T


def near_identity(noised: Array, noise: float) -> tuple[Array, float]:
    """A covariance [p, p] drawn towards the identity, and the least variance that its noise lets it show.

    Eigenvalues keep what stands out of the noise's spectrum, or the share of all of them that noise does not explain.
    """
    width, edge = len(noised), noise * (2 * len(noised)) ** 0.5
    gaps, directions = np.linalg.eigh((noised + noised.T) / 2 - np.eye(width))
    overall = 1 - noise**2 * width * (width + 1) / 2 / max(gaps @ gaps, 1e-300)
    gaps *= np.maximum(overall, np.sqrt(np.maximum(1 - edge**2 / np.maximum(gaps**2, 1e-300), 0)))
    return directions * (1 + gaps) @ directions.T, min(edge / 2, 0.5)


def shrunk(values: Array, noise: Array | float, blocks: Array) -> Array:
    """Noised values [F], each drawn towards the mean of its block as far as noise explains their scatter."""
    sizes = np.bincount(blocks)[blocks]
    means = block_means(values, blocks)
    scatter = block_means((values - means) ** 2, blocks) * sizes / np.maximum(sizes - 3, 1e-9)
    variance = block_means(np.broadcast_to(np.square(noise), values.shape), blocks)
    signal = np.maximum(scatter - variance, 0)
    return means + (values - means) * signal / np.maximum(signal + np.square(noise), 1e-300)


def block_means(values: Array, blocks: Array) -> Array:
    """[..., F]: for each feature, the mean over its block. Blocks are numbered from 0 and stand together."""
    sizes = np.bincount(blocks)
    return np.repeat(np.add.reduceat(values, np.cumsum(sizes) - sizes, axis=-1) / sizes, sizes, axis=-1)


def clipped(rows: Array, radius: float) -> Array:
    """Rows [n, a] over `radius`, with norms of at most 1."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), radius)


def ratio(above: Array, below: Array | float) -> Array:
    """Zero where there is nothing to divide by."""
    return above / np.where(np.greater(below, 0), below, np.inf)
