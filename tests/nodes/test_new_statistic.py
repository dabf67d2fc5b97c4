"""The example of docs/architecture.md: one class, and no other edit."""

import re

import numpy as np
import pytest
from fedcbt_secure.statistics import base
from helpers import ROOT, small_sites
from unreliable import run

from fedcbt_secure import Settings, save, simulate
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.results.consent import statement
from fedcbt_secure.results.folder import read_result


@pytest.fixture(autouse=True)
def with_the_example(monkeypatch):
    monkeypatch.setattr(base, "STATISTICS", list(base.STATISTICS))
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.DOTALL)
    exec(example, {})


def truth(sites, result):
    edges = np.concatenate([part.edges(divisors=result.divisors) for part in sites.parts()])
    return (edges > 1).mean(axis=(0, 2))


def test_it_is_asked_checked_and_saved_in_an_exact_study(tmp_path):
    sites = small_sites()
    result = simulate(sites, method="direct")
    np.testing.assert_allclose(result.only.findings["strong-edges"], truth(sites, result.only), atol=1e-6)
    save(result, tmp_path)
    assert np.array_equal(read_result(tmp_path).findings["strong-edges"], result.only.findings["strong-edges"])
    local = LocalStudy(sites, Settings(method="direct"))
    assert "strong-edges" in run(local)[0].findings
    assert "The share of strong edges in each view." in statement(local.study)["What leaves a hospital"]


def test_with_dp_it_is_in_the_consent_sheet_the_budget_and_the_fingerprint(monkeypatch):
    sites = small_sites(subjects=100)
    result = simulate(sites, method="direct", epsilon=20).only
    assert 0 < np.abs(result.findings["strong-edges"] - truth(sites, result)).max() < 0.1
    (release,) = [each for each in result.record.privacy.releases if each.purpose == "strong-edges"]
    assert 0.01 < release.share < 0.1 and 19.5 < result.record.privacy.epsilon <= 20
    sheet = " ".join(sentence for sentences in result.record.statement.values() for sentence in sentences)
    assert "A noised sum of each subject's share of strong edges." in sheet
    assert f"{release.share:.0%} of the budget goes to a noised sum of each subject's share" in sheet
    study = LocalStudy(sites, Settings(method="direct", epsilon=20)).study
    monkeypatch.setattr(base, "STATISTICS", base.STATISTICS[:-1])
    assert study.digest != type(study)(**{name: getattr(study, name) for name in study.__struct_fields__}).digest
