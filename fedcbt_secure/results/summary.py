"""summary.json as typed records. It holds nothing about any subject. Fields that format 1 lacks have defaults."""

import math
from typing import Annotated, Literal

import msgspec

from ..analyses.measures import Kind
from ..learning.estimates import LEVEL as LEVEL
from .consent import PrivacyAccount

FORMAT = 3

PLURALS: dict[Kind, str] = {
    "region": "regional measures",
    "edge": "edges",
    "asymmetry": "asymmetries",
    "outcome": "outcomes",
}
Names = tuple[str, ...]
Size = Annotated[float, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Privacy(PrivacyAccount, frozen=True, kw_only=True):
    """`edge_noise` is before denoising and `template_error` after. Both are relative to the mean edge weight."""

    edge_noise: Size
    divisor_relative_error: Size
    template_error: Size | None = None
    is_noise: bool = False


class Round(msgspec.Struct, frozen=True):
    """Who trained (by place), each hospital's weight, and the validation distance before the round."""

    round: Count
    trained: tuple[Count, ...]
    weights: tuple[Size, ...]
    validation_fd: Size | None


class Participants(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One group. `summaries` holds, say, `age_mean`, `age_sd` and `sex_F`. Format 2 had a row for each `population`."""

    group: str = ""
    population: str = ""
    subjects: Count
    summaries: dict[str, int | float] = {}

    @property
    def row(self) -> dict[str, object]:
        """A figure of which only the interval is known is NaN."""
        row: dict[str, object] = {"population": self.population} if self.population else {"group": self.group}
        if "subjects_low" not in self.summaries:
            return {**row, "subjects": self.subjects, **self.summaries}
        row["subjects"] = self.subjects or math.nan
        for name, value in self.summaries.items():
            if name.endswith("_low") and f"{name}_low" not in self.summaries:  # a level may be called 'low'
                row.setdefault(name.removesuffix("_low"), math.nan)
            row[name] = value
        return row


class ContrastSummary(msgspec.Struct, frozen=True, kw_only=True):
    """One contrast in one hemisphere. `found` counts the features with q under 0.05. Its rows are in contrast.csv.

    `found_random` counts them under random effects, and `falling` the findings that fail without some one hospital.
    Both are empty where they are not known. A `df` over 1 is a joint test. Where cells are missing, `subjects` and
    `least_subjects` are the most and the fewest in a test.
    """

    name: str
    hemisphere: str
    groups: Names
    adjusted_for: Names
    subjects: Count
    hospitals: Count
    tested: dict[Kind, Count]
    found: dict[Kind, Count]
    sentence: str
    formula: str = ""
    subset: str = ""
    df: Count = 1
    by_group: dict[str, Count] = {}
    least_subjects: Count = 0
    found_random: dict[Kind, Count] = {}
    falling: dict[Kind, Count] = {}


class Calibration(msgspec.Struct, frozen=True):
    """Held-out subjects with about the same `predicted` probability of a level, and the share `observed` to have it."""

    level: str
    subjects: Count
    predicted: float
    observed: float


class PredictorSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A category has `levels`. For a number, a prediction is `centre` plus `scale` times the model's output.

    `scores` are on the holdout, and `score_error` is the standard error that DP noise gives the first. `losses` has
    the training loss before each round. `regions` are each hemisphere's, in the order in which the model reads them.
    """

    target: str
    unit: str
    levels: Names
    centre: float
    scale: float
    model: str
    model_sha256: str
    widths: tuple[int, ...]
    seed: int
    weights: Count
    is_on_edges: bool
    regions: dict[str, Names]
    hospitals: Names
    holdout_subjects: Count
    scores: dict[str, float]
    score_error: Size
    calibration: tuple[Calibration, ...]
    losses: tuple[float | None, ...]


class StudySummary(msgspec.Struct, frozen=True, kw_only=True):
    """What all populations share. `transcript` is the hash of all sums, which is the same at every party.

    `verified` says that hospitals checked every one of them. `cautions` are what a reader must know first.
    """

    format: int
    study: str
    fingerprint: str
    views: Names
    divisors: tuple[Annotated[float, msgspec.Meta(gt=0)], ...]
    hospitals: Names
    cohorts: tuple[Names, ...]
    settings: dict[str, str | bool | int | float | tuple[str | int, ...] | None]
    privacy: Privacy | None
    statement: dict[str, list[str]]
    verified: bool = False
    transcript: str = ""
    cautions: tuple[str, ...] = ()
    participants: tuple[Participants, ...] = ()
    contrasts: tuple[ContrastSummary, ...] = ()
    predictor: PredictorSummary | None = None
    checksums: dict[str, str] = {}

    def __post_init__(self) -> None:
        if len(self.divisors) != len(self.views) or not (self.hospitals and all(self.cohorts)):
            raise ValueError("Its views, divisors, hospitals and cohorts do not fit together")


class IndexSummary(StudySummary, frozen=True, kw_only=True):
    """At the top of a study of several populations."""

    populations: Names


class PopulationSummary(StudySummary, frozen=True, kw_only=True):
    """Each `..._from` lists the hospitals whose subjects are in that output. `views_from` does so for each
    view of the template, if hospitals differ in views.

    `view_influence` is the correlation of each view's mean network with the template.
    """

    population: str
    hemisphere: str
    method: Literal["dgn", "direct"]
    protected: bool
    atlas: str
    regions: Names
    template_from: Names
    direct_from: Names | None = None
    findings_from: dict[str, Names] = {}
    training_fd: dict[Literal["dgn", "direct"], Size]
    correlation_with_direct: float
    rounds_run: Count
    round_kept: Count
    versions: dict[str, str]
    history: tuple[Round, ...]
    views_from: dict[str, Names] = {}
    view_means_from: Names = ()
    view_influence: dict[str, float] = {}
    holdout_fd: dict[Literal["template", "direct"], Size] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(len(each.weights) != len(self.hospitals) for each in self.history) or len(self.regions) < 2:
            raise ValueError("Its regions or rounds do not fit the study")
        if self.training_fd and "direct" not in self.training_fd:
            raise ValueError("Its distances lack the direct template's")
