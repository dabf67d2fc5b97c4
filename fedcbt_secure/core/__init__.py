"""What an auditor reads: the study, its transcript, and the one gate through which anything leaves a hospital.

Why epsilon holds, in the order in which to read:

    plan       lists every release with its share of the budget. The fingerprint covers it
    queries    are all that an analysis can ask. An analysis never holds subjects, and never sends
    admission  gives each person one row
    gate       answers only planned queries. It clips each subject's row to norm 1, adds up, and adds noise
    budget     sets each release's noise, so that all of them together stay under epsilon. `Study.noise_in`
               shares it among hospitals, so every sum that `secagg` lets open holds all of it
    ledger     lets the noise of each release be drawn once, across restarts

Nothing here imports an analysis, but its row functions run beside the subjects. They are trusted to keep and send
nothing, and `in_batches` to make each row from its own subject alone, which `tests/core/test_sensitivity.py` tries.
"""
