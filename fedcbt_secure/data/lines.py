"""A network of regional measures is the distances between points on a line."""

import numpy as np

from .subjects import Subjects, to_edges, to_matrix


def holds_regional_measures(subjects: Subjects) -> bool:
    """Also where they were saved as matrices: then some view is the distances of points on a line."""
    if subjects.morphological:
        return True
    for edges in (view for view in subjects.values[0] if not np.isnan(view).all()):
        matrix = to_matrix(edges)
        present = np.flatnonzero(np.isnan(matrix).sum(axis=1) < len(matrix) - 1)
        matrix = np.nan_to_num(matrix[np.ix_(present, present)])
        known, line = to_edges(matrix), matrix[matrix.max(axis=1).argmax()]  # distances from the outermost region
        # Rounding in a text file must not hide the line.
        if np.abs(to_edges(np.abs(line[:, None] - line)) - known).mean() <= 0.05 * np.abs(known).mean():
            return True
    return False
