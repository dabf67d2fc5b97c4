"""What an auditor reads: the study, its transcript, and the one gate through which anything leaves a hospital.

Why epsilon holds, in the order in which to read:

    plan       lists every release with its share of the budget. The fingerprint covers it
    queries    are all that an analysis can ask. An analysis never holds subjects, and never sends
    gate       answers only planned queries. It clips each subject's row to norm 1, adds up, and adds noise
    budget     sets each release's noise, so that all of them together stay under epsilon
    ledger     lets the noise of each release be drawn once, across restarts

Nothing here imports an analysis, so no analysis needs to be trusted for more than this: a row that is computed
`in_batches` must depend on its own subject alone. `tests/core/test_sensitivity.py` tries that for every query.
"""
