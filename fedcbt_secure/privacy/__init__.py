"""Differential privacy: randomness, the Gaussian mechanism, accounting, and the ledger."""
