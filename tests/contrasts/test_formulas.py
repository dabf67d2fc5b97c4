"""Formulas, subsets and contrasts as they are typed."""

import numpy as np
import pandas as pd
import pytest
from consortia import consortium, local_study

from fedcbt_secure.analyses.formula import Formula
from fedcbt_secure.analyses.models import models_of
from fedcbt_secure.cli.options import terms
from fedcbt_secure.core.variables import declared
from fedcbt_secure.errors import SettingsError

VARIABLES = declared(["sex=F,M", "hand=A,L,R"], ["age=5:90", "head size=1:3"])
RANDOM = np.random.default_rng(0)
VALUES = {
    "sex": RANDOM.integers(0, 2, 200),
    "hand": RANDOM.integers(0, 3, 200),
    "age": RANDOM.uniform(6, 60, 200),
    "head size": RANDOM.uniform(1, 3, 200),
}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("sex * age + I(age**2)", "C(sex) * age + I(age**2)"),
        ("y ~ sex * hand * age - sex:hand:age", "(C(sex) + C(hand) + age)**2"),
        ("I(age**2) + log(`head size`)", "I(age**2) + np.log(size)"),
        ("poly(age, 3) + C(hand)", "age + I(age**2) + I(age**3) + C(hand)"),
        ("bs(age, knots=[12, 30])", "bs(age, knots=[12, 30])"),
        ("spline(age, knots=[10, 20, 30, 50])", "cr(age, knots=[20, 30], lower_bound=10, upper_bound=50)"),
    ],
)
def test_a_design_spans_what_patsy_gives(ours, theirs):
    from patsy import dmatrix

    formula = Formula.parse(ours, VARIABLES).scaled({"age": (20.0, 9.0)})
    design = np.column_stack([np.ones(200), formula.matrix(VALUES, 200)])
    expected = np.asarray(dmatrix(theirs, pd.DataFrame(VALUES).rename(columns={"head size": "size"})))
    assert design.shape[1] == np.linalg.matrix_rank(design) == np.linalg.matrix_rank(expected)
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, expected)[0], expected, atol=1e-6)
    alone = formula.matrix({name: values[7:8] for name, values in VALUES.items()}, 1)
    np.testing.assert_allclose(alone[0], design[7, 1:])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("agee", "neither a covariate"),
        ("age**2", r"I\(age\*\*2\)"),
        ("age + sex:age", r"Write sex \* age"),
        ("age - 1", "intercept"),
        ("log(sex)", "category"),
        ("C(age)", "--levels"),
        ("spline(age, 40)", "cannot be built"),
        ("I(age - age)", "constant"),
        ("open('x')", "neither a covariate"),
        ("print(age)", "cannot be read"),
        ("I(age[0])", "cannot be read"),
        ("age +", "cannot be read"),
        pytest.param("(" * 400 + "age" + ")" * 400, "cannot be read", id="deep"),
        ("spline(age, 11) * spline(`head size`, 11)", "limit is 64"),
    ],
)
def test_a_wrong_formula_is_explained(text, words):
    with pytest.raises(SettingsError, match=words):
        Formula.parse(text, VARIABLES)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"contrast": "case-contrl"}, "case-control"),
        ({"contrast": "group:age"}, "no term"),
        ({"subset": "group=case"}, "no term"),
        ({"subset": "sex=X"}, "no level"),
        ({"subset": "weight=3:4"}, "Give a subset"),
        ({"subset": "sex=F & sex=M"}, "nobody"),
        ({"formula": "depth ~ group"}, "no view or outcome"),
        ({"formula": ["group", "age"]}, "No contrast"),
        ({"formula": ["a: ~ group", "a: ~ group + age"]}, "same name"),
        ({"contrast_on": "asymmetry"}, "both hemispheres"),
        ({"contrast_on": "outcomes"}, "--outcome"),
        ({"contrast": (), "subset": "sex=F"}, "no effect"),
    ],
)
def test_a_wrong_question_is_explained(settings, words):
    with pytest.raises(SettingsError, match=words):
        local_study(consortium(), **settings)


def test_each_contrast_goes_to_the_models_that_have_it():
    formulas = ["view 1 ~ group + age", "view 2 ~ group * spline(age)", "cases: ~ age + sex | group=case"]
    study = local_study(consortium(), ["group", "cases/age", "group:age"], formulas=formulas).study
    assert [[(each.name, len(each.matrix)) for each in model.contrasts] for model in models_of(study)] == [
        [("model 1/case-control", 1)],
        [("model 2/case-control", 1), ("group:age", 3)],
        [("age", 1)],
    ]
    assert terms("spline(age, 3), sex") == ["spline(age, 3)", "sex"]
