"""Small DP studies of either format, and their sums before any noise."""

import numpy as np
from fedcbt_secure.statistics import Holding
from fedcbt_secure.statistics.private.scale import UnitsVote
from msgspec.structs import replace

from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.mechanism import GaussianSum


def in_format(local, version):
    """The same study as a file of this format would define it."""
    if version == 1:
        settings = local.study.settings
        interval = 0.25 if settings.reply_interval is None else settings.reply_interval
        local.study = replace(local.study, format=1, settings=settings.changed(reply_interval=interval))
        local.hospitals = {name: local.new_hospital(name, Ledger(None)) for name in local.hospitals}
    return local


def rows_of(question, *parts):
    """Every subject's row, also where a step would take a sample."""
    held = Holding(question.study, question.study.names[0], parts)
    if question.name == "train":
        return list(question.rows_of(held, np.arange(len(parts[0]))))
    return list(question.rows(held))


def before_noise(question, *parts):
    length = 1 if isinstance(question, UnitsVote) else question.layout.length
    return GaussianSum(length, noise_multiplier=0).release(rows_of(question, *parts))
