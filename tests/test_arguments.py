"""The check behind every public call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pytest
from numpy.typing import ArrayLike

from fedcbt_secure.arguments import Between, checked
from fedcbt_secure.errors import DataError, SettingsError


@dataclass
class Extras:
    device: Literal["cpu", "cuda"] = "cpu"


@checked(data=["arrays"], keywords=Extras)
def call(
    arrays: Sequence[ArrayLike],
    *,
    folds: Annotated[int, Between(2, 9)] = 2,
    rate: float = 1.0,
    out: str | Path | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    **extras: Any,
):
    return arrays, folds


@pytest.mark.parametrize(
    ("named", "said"),
    [
        ({"fold": 3}, "takes no 'fold'. Did you mean 'folds'"),
        ({"devise": "cpu"}, "Did you mean 'device'"),
        ({"device": "gpu"}, "device must be 'cpu' or 'cuda', not 'gpu'"),
        ({"folds": 2.5}, "folds must be a whole number from 2 to 9, not 2.5"),
        ({"folds": 10**5000}, "not a huge number"),
        ({"folds": True}, "folds must be a whole number"),
        ({"rate": 10**5000}, "rate must be a number"),
        ({"rate": float("inf")}, "rate must be a number"),
        ({"rate": "1"}, "rate must be a number"),
        ({"out": b"a"}, "out must be"),
        ({"out": Path("a\0b")}, "out must be"),
        ({"device": np.eye(2)}, "device must be"),
        ({"rate": True}, "rate must be a number"),
        ({"rate": float("nan")}, "rate must be a number"),
        ({"out": 5}, "out must be text or a Path or None"),
        ({"out": "a\0b"}, "out must be"),
        ({"groups": {"cases": "asd"}}, "groups must be a dict from text to a list"),
    ],
)
def test_a_wrong_option_is_named(named, said):
    with pytest.raises(SettingsError, match=said):
        call([], **named)


def test_missing_and_surplus_arguments_are_named():
    with pytest.raises(SettingsError, match=r"missing .* 'arrays'"):
        call()
    with pytest.raises(SettingsError, match="too many"):
        call([], 3)


def test_wrong_data_is_a_data_error_that_shows_no_values():
    with pytest.raises(DataError, match=r"not this dict\.$"):
        call({"subject": 2.5})


def test_what_scientists_hold_passes_as_plain_values():
    arrays, folds = call((row for row in np.eye(2)), folds=np.int64(3), groups={"cases": pd.Series(["asd"])})
    assert call([], rate=2, out="not UTF-8 \udcff", groups={np.str_("a"): np.array(["b"])})
    assert len(arrays) == 2
    assert type(folds) is int
