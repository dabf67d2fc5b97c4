"""The same people cannot pass as several hospitals, but honest data may have a few equal rows."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import table_of

from fedcbt_secure import Sites, evaluate, simulate, synthetic_hospitals
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.errors import DataError
from fedcbt_secure.lab import runner

HOSPITALS = synthetic_hospitals(3, 16, regions=6, views=1)


@pytest.mark.parametrize("command", ["simulate", "evaluate", "reproduce", "audit"])
@pytest.mark.parametrize("split", [[], ["--hospitals", 3]])
def test_one_file_is_not_three_hospitals(fedcbt, command, split):
    for name in "abc":
        np.save(name, HOSPITALS[0].graphs())
    assert "very values" in fedcbt(command, "a.npy", "b.npy", "c.npy", *split, "--out", "out", fails=True)


def test_one_table_is_not_three_hospitals(fedcbt):
    table_of(synthetic_hospitals(1, 12, views=1)[0]).to_csv("a.csv", index=False)
    assert "very values" in fedcbt("simulate", "a.csv", "a.csv", "a.csv", "--out", "out", fails=True)


def test_one_named_subject_cannot_be_at_two_hospitals():
    with pytest.raises(DataError, match="synthetic-0-0-0 is at hospital-1"):
        simulate([*HOSPITALS[:2], pooled([HOSPITALS[2], HOSPITALS[0].take([0])])])


def test_a_few_equal_rows_pass_in_a_study_and_its_baselines(monkeypatch):
    monkeypatch.setattr(runner, "available_cores", lambda: 1)
    everyone = pooled(HOSPITALS)
    values = everyone.values.copy()
    values[[16, 17, 32]], values[40:46] = values[[0, 1, 0]], values[2]
    sites = Sites.dealt({"all": replace(everyone, values=values)}, 3)
    assert len(evaluate(sites, folds=2, method="direct").summary) == 4
    assert simulate(np.split(replace(everyone, values=values).graphs(), 3), method="direct").template.any()
