"""The coordinator: it drives a study's phases, and keeps attendance and the checkpoint."""
