"""Shamir's secret sharing (1979) over the prime field of 2**255 - 19."""

import secrets
from collections.abc import Sequence

PRIME = 2**255 - 19
SIZE = 32


def random_secret() -> bytes:
    return secrets.randbelow(PRIME).to_bytes(SIZE, "little")


def split(secret: bytes, points: Sequence[int], threshold: int) -> list[bytes]:
    """One share for each non-zero point; any `threshold` of them give the secret, and fewer give nothing."""
    coefficients = [int.from_bytes(random_secret(), "little") for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret, "little"))
    shares = []
    for point in points:
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append((value % PRIME).to_bytes(SIZE, "little"))
    return shares


def lagrange_weights(points: Sequence[int]) -> list[int]:
    """What to multiply the shares at these points by. One set serves every secret shared among them."""
    weights = []
    for point in points:
        numerator = denominator = 1
        for other in points:
            if other != point:
                numerator *= other
                denominator *= other - point
        weights.append(numerator * pow(denominator, -1, PRIME) % PRIME)
    return weights


def combine(shares: Sequence[bytes], weights: Sequence[int]) -> bytes:
    """The secret, if the shares are enough and honest. Check it against a commitment."""
    value = sum(int.from_bytes(share, "little") * weight for share, weight in zip(shares, weights, strict=True))
    return (value % PRIME).to_bytes(SIZE, "little")
