import html
import re
from pathlib import Path

import numpy as np
import pytest

from fedcbt_secure.analyses.size import least_subjects
from fedcbt_secure.analyses.study_file import read_study
from fedcbt_secure.report.sheet import most_found

LAYOUT = ["--coordinator", "lead.card", "--atlas", "desikan", "--views", "thickness", "--out", "study.toml"]


@pytest.fixture
def sheet(fedcbt):
    for name in ("lead", *"abcdef"):
        fedcbt("keygen", name)

    def shown(*settings, subjects=300):
        fedcbt("study", "new", *(f"{name}.card" for name in "abcdef"), *LAYOUT, *settings, "--overwrite")
        return " ".join(fedcbt("study", "show", "study.toml", "--subjects", subjects).split())

    return shown


def test_an_exact_study_says_what_it_costs(sheet):
    exact = sheet("--no-dp")
    first_lines = ("coordinator sees no hospital's values", "sums are personal data", "can rebuild others' subjects")
    assert all(words in exact[:300] for words in first_lines)
    assert exact.index("epsilon 8") < exact.index("epsilon 50")
    assert exact.index("75 to 100 in 100") < exact.index("not be safe to publish") < exact.index("What leaves")
    assert "unbounded for these people, for good" in exact and "Purpose: Not stated" in exact
    assert "Off." in exact and "no effect" in exact and "together with the coordinator" in exact
    assert "1 of the 2 cohorts" in sheet("--no-dp", "--fraction", "1/2")


def test_the_size_rule_is_forecast_at_its_boundary(sheet):
    sheet("--no-dp", "--method", "direct")
    least = least_subjects(read_study(Path("study.toml")))
    assert f"{least} subjects pass" in sheet("--no-dp", "--method", "direct", subjects=least)
    assert f"{least - 1} subjects do NOT pass" in sheet("--no-dp", "--method", "direct", subjects=least - 1)


def test_a_private_study_says_what_holds(sheet):
    private = sheet("--epsilon", "2", "--protocol", "double-mask")
    said = (
        "privacy, the results will be safe",
        "every other hospital colludes",
        "gives up the cohort",
        "about 300 subjects",
    )
    assert all(words in private for words in said) and "unbounded" not in private
    assert re.search(r"epsilon (2|1\.99) and delta", private)


def test_the_plan_the_variables_and_each_share_are_listed(sheet):
    variables = ["--range", "age=5:90 years", "--levels", "sex=F,M", "--outcome", "icv", "--groups", "asd,control"]
    shown = sheet("--epsilon", "8", *variables, "--contrast", "asd-control", "--holdout", "0.2")
    study = read_study(Path("study.toml"))
    assert "test of the contrast asd-control" in shown and "holdout = 0.2" in shown and "Its icv." in shown
    assert "age, declared as numbers from 5 to 90 years" in shown and "sex, declared as the levels F, M" in shown
    assert all(f"{each.name} (version {each.version})" in shown for each in study.plan)
    assert all(release.what.casefold() in shown.casefold() for release in study.releases.values())
    assert sum(map(int, re.findall(r"; (\d+)% of the budget", shown))) == pytest.approx(100, abs=5)


def test_a_huge_epsilon_is_not_called_safe(sheet):
    assert "will be safe" in sheet("--epsilon", "10") and "will not be safe" in sheet("--epsilon", "11")


def test_the_stated_risk_is_that_of_the_best_test(sheet):
    """Against the likelihood-ratio test on draws of every release, with a subject whose rows have full length."""
    shown = sheet("--epsilon", "4", "--method", "direct")
    study, random = read_study(Path("study.toml")), np.random.default_rng(0)
    noises = np.repeat(study.budget.noises, [each.steps for each in study.budget.allotments])
    outsiders, members = ((shift + random.normal(0, noises, (40_000, len(noises)))) @ noises**-2 for shift in (0, 1))
    found = np.mean(members > np.quantile(outsiders, 0.99))
    assert most_found(study, 0.01) == pytest.approx(found, abs=0.012)
    assert abs(int(re.search(r"at most (\d+) in 100", shown)[1]) - 100 * found) < 2


def test_the_printed_sheet_keeps_terms_as_text_and_ends_with_the_fingerprint(sheet, fedcbt):
    terms = {"purpose": "<script>x</script>", "responsible": "A & B", "ethics": "E-1", "retention": "Ten years."}
    sheet("--epsilon", "4", *(word for name, text in terms.items() for word in (f"--{name}", text)))
    fedcbt("study", "show", "study.toml", "--html")
    page = Path("study.html").read_text()
    text = html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2]))
    assert "<script" not in page and all(each in text for each in terms.values())
    assert text.index("in 100") < text.index("E-1") < text.index("Date and signature")
    assert text.split()[-1] == read_study(Path("study.toml")).fingerprint
    assert "already exists" in fedcbt("study", "show", "study.toml", "--html", "study.html", fails=True)
    assert ".html" in fedcbt("study", "show", "study.toml", "--html", "a.key", "--overwrite", fails=True)
