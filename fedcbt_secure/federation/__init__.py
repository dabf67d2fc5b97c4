"""The study, and what the coordinator and each hospital do in it."""
