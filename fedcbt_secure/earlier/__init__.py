"""Reading the study files and checkpoints of releases 0.1.0 and 0.2.0. Their plans are data here, and are never run."""
