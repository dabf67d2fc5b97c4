"""Means with confidence intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

Record = dict[str, Any]


def grouped(
    records: Sequence[Mapping[str, Any]], keys: Sequence[str]
) -> dict[tuple[Any, ...], list[Mapping[str, Any]]]:
    groups: dict[tuple[Any, ...], list[Mapping[str, Any]]] = {}
    for record in records:
        groups.setdefault(tuple(record[key] for key in keys), []).append(record)
    return groups


def summarised(records: Sequence[Mapping[str, Any]], keys: Sequence[str], measures: Sequence[str]) -> list[Record]:
    """For each combination of `keys`: each measure's mean, and as MEASURE_ci half of its 95% t-interval."""
    summary = []
    for values, members in grouped(records, keys).items():
        record = dict(zip(keys, values, strict=True))
        for measure in measures:
            sample = np.array([member[measure] for member in members])
            record |= {measure: float(sample.mean()), f"{measure}_ci": _half_width(sample)}
        summary.append(record)
    return summary


def _half_width(sample: np.ndarray) -> float | None:
    count = len(sample)
    return float(stdtrit(count - 1, 0.975) * sample.std(ddof=1) / count**0.5) if count > 1 else None


def with_intervals(summary: Sequence[Record]) -> list[Record]:
    """Each measure and its interval in one cell, for people to read."""
    return [
        {
            key: f"{value:.4g} \u00b1 {record[f'{key}_ci']:.2g}" if record.get(f"{key}_ci") is not None else value
            for key, value in record.items()
            if not key.endswith("_ci")
        }
        for record in summary
    ]
