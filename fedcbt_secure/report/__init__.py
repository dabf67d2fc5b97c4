"""Results on disk, figures, and HTML reports."""
