"""Whether known measures are in FreeSurfer's usual units. A hospital can tell without sending anything."""

import numpy as np

from ..errors import DataError
from ..text import printable
from .atlases import ATLASES, LEAST_HEAD_SIZE, SUBCORTICAL
from .names import name_key
from .subjects import Subjects

# For the median over subjects and regions: from newborns to the old, and from whole hemispheres to 1,024 parcels.
_ANY_ATLAS: dict[str, tuple[float, float, str]] = {
    "thickness": (0.9, 6, "mm"),
    "thicknessstd": (0.1, 2, "mm"),
    "area": (5, 200_000, "mm^2"),
    "volume": (10, 700_000, "mm^3"),
    "meancurv": (0.03, 0.6, "1/mm"),
    "gauscurv": (0.004, 0.6, "1/mm^2"),
    "curvind": (0, 2_000, ""),
    "foldind": (0, 20_000, ""),
}
# The sizes of FreeSurfer's own regions are known, once there are enough of them for a steady median.
_BUILT_IN_ATLAS = _ANY_ATLAS | {"area": (150, 12_000, "mm^2"), "volume": (400, 35_000, "mm^3")}
_OUTCOMES = dict.fromkeys(SUBCORTICAL, (50, 200_000, "mm^3")) | {"icv": (LEAST_HEAD_SIZE, 3_000_000, "mm^3")}
_ENOUGH_REGIONS, _ENOUGH_DIFFERENCES, _SAMPLE = 20, 30, 200


def check_plausible(subjects: Subjects) -> None:
    """Raise a `DataError` if a view or outcome that is named after a known measure cannot be in its usual unit."""
    regions = len(subjects.regions)
    ranges = _BUILT_IN_ATLAS if subjects.atlas in ATLASES and regions >= _ENOUGH_REGIONS else _ANY_ATLAS
    for name in subjects.outcomes.keys() & _OUTCOMES.keys():
        _check(f"outcome '{name}'", "value", subjects.outcomes[name], *_OUTCOMES[name])
    for place, view in enumerate(subjects.views):
        if (measure := name_key(view)) not in ranges:
            continue
        values, (low, high, unit) = subjects.values[:: 1 + len(subjects) // _SAMPLE, place], ranges[measure]
        if subjects.morphological:
            _check(f"view '{printable(view)}'", "value", values, low, high, unit)
        elif (values < 0).sum() <= 0.1 * values.size:
            # Differences hide whether the values were centred, and a few can be small or large by chance. The mean
            # difference in thickness between two regions is near 0.4 mm, and near 1.1 after z-scoring.
            is_steady = measure == "thickness" and regions > 2 and len(subjects) * (regions - 1) >= _ENOUGH_DIFFERENCES
            low, high = (0.075, 1.8) if is_steady else (0, 3 if measure == "thickness" else max(high, 3))
            means = np.nanmean(values[~np.isnan(values).all(axis=1)], axis=1)
            _check(f"view '{printable(view)}'", "edge weight", means, low, high, unit)


def _check(name: str, what: str, values: np.ndarray, low: float, high: float, unit: str) -> None:
    """Centred values, such as z-scores and residuals, have no unit to check."""
    known = values[~np.isnan(values)]
    if len(known) and (known < 0).mean() <= 0.1 and not low <= (typical := np.median(known)) <= high:
        raise DataError(
            f"The {name} has a typical {what} of {typical:.3g}, where {f'{low:,.10g} to {high:,.10g} {unit}'.strip()} "
            "is usual. Check the file's units and decimal mark, and export it as FreeSurfer writes it. If every "
            "hospital rescales it on purpose, give it another name, such as one that starts with scaled_."
        )
