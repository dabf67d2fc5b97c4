"""Whether some subjects are the very ones that a saved template was learnt from."""

from collections.abc import Sequence

import numpy as np

from ..data.subjects import Subjects, to_edges
from ..learning.median import all_pulls
from ..learning.scaled import Scaled
from ..results.folder import Saved

# Subjects' pulls on their own median cancel. Unrelated subjects leave at least the standard error of their mean.
_MOST_PULL = 0.35


def is_made_from(saved: Saved, subjects: Subjects, sites: Sequence[str]) -> bool:
    summary = saved.summary
    counted = [each.subjects for each in summary.participants if each.population == summary.population]
    if summary.privacy or len(subjects) < 2 or counted not in ([], [len(subjects)]):
        return False
    data, share = Scaled(subjects, np.array(summary.divisors)), summary.settings.get("holdout")
    held_out = share if isinstance(share, float) else 0.0
    if saved.view_means is not None and summary.view_means_from == summary.hospitals and not held_out:
        parts = data.map(lambda edges: np.nansum([edges, np.isfinite(edges)], axis=1, dtype=np.float64))
        sums, counts = np.asarray(sum(parts))
        expected = to_edges(saved.view_means) / data.divisors[0, :, None]
        return np.allclose(sums, np.nan_to_num(expected) * counts, rtol=1e-4, atol=1e-4 * len(data))
    pulls = all_pulls(to_edges(saved.direct), data)
    _, site_of, sizes = np.unique(sites, return_inverse=True, return_counts=True)
    limit = _MOST_PULL + np.sqrt(held_out / (1 - held_out))
    # Subjects count alike. In earlier releases, hospitals did.
    return any(
        np.sum((weights @ pulls) ** 2) < limit**2 * np.sum(weights**2) * pulls.var(axis=0).sum()
        for weights in (np.ones(len(pulls)), 1 / sizes[site_of])
    )
