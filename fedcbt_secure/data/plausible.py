"""Whether known measures are in FreeSurfer's usual units. A hospital can tell without sending anything."""

from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..text import printable
from .atlases import ATLASES
from .names import name_key
from .subjects import Subjects


class _Range(NamedTuple):
    low: float
    high: float
    unit: str = ""


# For the median over subjects and regions: from newborns to the old, and from whole hemispheres to 1,024 parcels.
_ANY_ATLAS = {
    "thickness": _Range(0.9, 6, "mm"),
    "thicknessstd": _Range(0.1, 2, "mm"),
    "area": _Range(5, 200_000, "mm^2"),
    "volume": _Range(10, 700_000, "mm^3"),
    "meancurv": _Range(0.03, 0.6, "1/mm"),
    "gauscurv": _Range(0.004, 0.6, "1/mm^2"),
    "curvind": _Range(0, 2_000),
    "foldind": _Range(0, 20_000),
}
# The sizes of FreeSurfer's own regions are known, once there are enough of them for a steady median.
_BUILT_IN_ATLAS = _ANY_ATLAS | {"area": _Range(150, 12_000, "mm^2"), "volume": _Range(400, 35_000, "mm^3")}
_ENOUGH_REGIONS = 20
# The mean difference in thickness between two regions is near 0.4 mm, and near 1.1 after z-scoring.
_THICKNESS_DIFFERENCE = _Range(0.075, 1.8, "mm")
_LARGEST_CHANCE_DIFFERENCE = 3
_ENOUGH_DIFFERENCES = 30
_SAMPLE = 200


def check_plausible(subjects: Subjects) -> None:
    """Raise a `DataError` if a view that is named after a known measure cannot be in that measure's usual unit."""
    if not len(subjects):
        return
    is_built_in = subjects.atlas in ATLASES and len(subjects.regions) >= _ENOUGH_REGIONS
    ranges = _BUILT_IN_ATLAS if is_built_in else _ANY_ATLAS
    for place, view in enumerate(subjects.views):
        measure = name_key(view)
        values = subjects.values[:: 1 + len(subjects) // _SAMPLE, place]
        # Centred values, such as z-scores and residuals, have no unit to check.
        if measure not in ranges or np.isnan(values).all() or (values < 0).mean() > 0.1:
            continue
        if subjects.morphological:
            what, typical, usual = "value", np.nanmedian(values), ranges[measure]
        else:
            what, typical = "edge weight", np.median(np.nanmean(values[~np.isnan(values).all(axis=1)], axis=1))
            usual = _range_of_differences(measure, ranges[measure], subjects)
        if not usual.low <= typical <= usual.high:
            bounds = f"{usual.low:,g} to {usual.high:,g} {usual.unit}".strip()
            raise DataError(
                f"The view '{printable(view)}' has a typical {what} of {typical:.3g}, where {bounds} is usual. "
                "Check the file's units and decimal mark, and export it as FreeSurfer writes it. If every hospital "
                f"rescales it on purpose, give the view another name, such as scaled_{measure}."
            )


def _range_of_differences(measure: str, of_values: _Range, subjects: Subjects) -> _Range:
    """Differences hide whether the values were centred, and a few of them can be small or large by chance."""
    regions = len(subjects.regions)
    if measure == "thickness" and regions > 2 and len(subjects) * (regions - 1) >= _ENOUGH_DIFFERENCES:
        return _THICKNESS_DIFFERENCE
    high = _LARGEST_CHANCE_DIFFERENCE if measure == "thickness" else max(of_values.high, _LARGEST_CHANCE_DIFFERENCE)
    return _Range(0, high, of_values.unit)
