"""The frozen plans and rows of protocols/vectors/dp.json. Those of format 1 were written by release 0.1.0."""

import json
from dataclasses import astuple

import numpy as np
import pytest
from fedcbt_secure.statistics import Scaling
from fedcbt_secure.statistics.drawing import Drawing
from fedcbt_secure.statistics.magnitude import Magnitude
from fedcbt_secure.statistics.private.directions import Belief, Ruler
from fedcbt_secure.statistics.private.gap import Gap
from fedcbt_secure.statistics.private.gradient import Gradient
from fedcbt_secure.statistics.private.magnitude import Histogram
from fedcbt_secure.statistics.private.scale import Excess, UnitsVote
from fedcbt_secure.statistics.private.scaling import Counts, PrivateScaling
from fedcbt_secure.statistics.pull import Pull
from fedcbt_secure.statistics.scale import Scale
from fedcbt_secure.statistics.update import Update
from helpers import ROOT, small_sites
from private_studies import in_format, rows_of

from fedcbt_secure import Settings, Subjects
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.embedding import Embedding

VECTORS = json.loads((ROOT / "protocols" / "vectors" / "dp.json").read_text())
GIVEN = VECTORS["given"]
DIVISORS, TEMPLATE = np.array(GIVEN["divisors"]), np.array(GIVEN["template"])


def study_of(version, **settings):
    return in_format(LocalStudy(small_sites(regions=4), Settings(**settings)), version).study


def questions_of_format_1(study):
    scaling = Scaling(DIVISORS, error=GIVEN["divisor_error"])
    weights = (0.3 * np.sin(np.arange(study.network(0).size) ** 2.0)).astype(np.float32)
    return {
        "magnitude/0": Magnitude(study=study),
        "scale/0": Scale(study=study, scaling=scaling),
        "scale/1": Scale(study=study, step=1, scaling=scaling),
        "direct/0": Pull(study=study, scaling=scaling, template=TEMPLATE),
        "train/0": Update(study=study, scaling=scaling, weights=weights),
        "template/0": Drawing(study=study, scaling=scaling, weights=weights, centre=TEMPLATE),
    }


def questions_of_format_2(study):
    counts = Counts(Belief(GIVEN["subjects"], 1), Belief(0, 1), Belief(GIVEN["sum_of_spreads"], 1))
    first, later = (PrivateScaling(DIVISORS, error=GIVEN["divisor_error"], counts=each) for each in (None, counts))
    ruler = Ruler(Belief(np.log(GIVEN["length"]), 1), counts.everyone, frozenset(study.names))
    embedding, of_gaps = Embedding(np.array(GIVEN["points"]), 0.1), {"study": study, "scaling": later, "ruler": ruler}
    return {
        "magnitude/0": Histogram(study=study),
        "scale/0": Excess(study=study, scaling=first),
        "scale/1": Excess(study=study, step=1, scaling=later),
        "vote": UnitsVote(study=study, step=2, scaling=later),
        "direct/0": Gap(**of_gaps, template=TEMPLATE, spreads=np.array(GIVEN["spreads"])),
        "train/0": Gradient(**of_gaps, template=embedding.template(), embedding=embedding),
    }


def rows_in_format(version):
    subjects, study = Subjects.from_measures(GIVEN["measures"]), study_of(version, epsilon=4, method="dgn")
    questions = (questions_of_format_1, questions_of_format_2)[version - 1](study)
    rows = {name: np.concatenate(rows_of(question, subjects)) for name, question in questions.items()}
    return rows | {"train/0": rows["train/0"][:, :: 211 if version == 1 else 1]}


@pytest.mark.parametrize("version", [1, 2])
def test_plans_are_as_frozen(version):
    for plan in VECTORS[f"format_{version}"]["plans"]:
        releases = map(astuple, study_of(version, **plan["settings"]).budget.releases)
        for release, frozen in zip(releases, plan["releases"], strict=True):
            assert release[0] == frozen[0] and release[1:] == pytest.approx(frozen[1:], rel=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_rows_are_as_frozen(version):
    rows, frozen = rows_in_format(version), VECTORS[f"format_{version}"]["rows"]
    assert rows.keys() == frozen.keys()
    for name, values in rows.items():
        np.testing.assert_allclose(values, frozen[name], atol=1e-5 * np.abs(values).max(), err_msg=name)


def test_a_direct_row_follows_from_the_specification():
    for measures, frozen in zip(np.array(GIVEN["measures"]), VECTORS["format_2"]["rows"]["direct/0"], strict=True):
        graphs = np.abs(measures[:, None] - measures)
        means, trust = graphs.mean(axis=(0, 1)), 1 / (1 + (GIVEN["divisor_error"] / 0.05) ** 2)
        is_far = (means > 4 * DIVISORS) | (means < DIVISORS / 4)
        views = (graphs / np.where(is_far, means, means * (DIVISORS / means) ** trust))[np.tril_indices(4, -1)].T
        gap = np.average(views, axis=0, weights=1 / np.linalg.norm(views - TEMPLATE, axis=1)) - TEMPLATE
        vector = gap / GIVEN["spreads"]
        angle, rest = np.arctan(0.4 * np.log(np.sqrt(np.mean(vector**2)) / GIVEN["length"])), (1 - 0.15**2) ** 0.5
        row = [*(rest * np.cos(angle) * vector / np.linalg.norm(vector)), rest * np.sin(angle), 0.15]
        np.testing.assert_allclose(row, frozen, atol=1e-5)
