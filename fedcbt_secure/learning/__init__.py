"""Model, kernel, loss, training steps, templates and scores. Nothing here knows about a network."""
