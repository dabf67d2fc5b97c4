"""A hospital's own rules, which no study can override."""

import math
from pathlib import Path

import msgspec

from ..errors import SettingsError
from ..secagg.protocol import LEAST_PARTIES, WHY_THREE
from .ledger import Cap
from .study import SLOWER_MACHINE, Study
from .toml_files import read_toml

FORMAT = 1
FEWEST_SUBJECTS = 4  # two to train on and two to validate on
LEAST_CELL = 3  # DataSHIELD's usual filter


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of a policy file."""

    format: int = FORMAT
    least_cohort: int = LEAST_PARTIES
    least_subjects: int = 10
    least_cell: int = LEAST_CELL
    require_dp: bool = False
    epsilon_cap: float = math.inf
    delta_cap: float = 1e-3
    population: str = "default"

    def __post_init__(self) -> None:
        if self.least_cohort < LEAST_PARTIES:
            raise SettingsError(f"least_cohort cannot be under three: {WHY_THREE}.")
        if self.least_subjects < FEWEST_SUBJECTS:
            raise SettingsError(f"The least number of subjects cannot be under {FEWEST_SUBJECTS}.")
        if self.least_cell < 2:
            raise SettingsError("least_cell cannot be under two: a category of one is a person.")
        if not (self.epsilon_cap >= 0 and self.delta_cap >= 0):
            raise SettingsError("epsilon_cap and delta_cap must be numbers of at least zero.")

    @property
    def cap(self) -> Cap:
        return Cap(self.epsilon_cap, self.delta_cap)

    def check_study(self, study: Study, name: str, accepts_no_dp: bool) -> None:
        study.require_protection()
        own_block = next(block for block in study.blocks if name in block)
        smallest_sum = max(len(own_block), study.threshold)
        if smallest_sum < self.least_cohort:
            raise SettingsError(
                f"The study can open sums of {smallest_sum} hospitals, and this hospital's policy wants "
                f"at least {self.least_cohort}. Ask for a study with larger cohorts."
            )
        if not study.coverage.is_complete:
            study.coverage.require_hidden(own_block, self.least_cohort)
        if self.require_dp and not study.settings.is_private:
            raise SettingsError("This hospital's policy requires DP, and the study has none. Ask for an epsilon.")
        if not (study.settings.is_private or accepts_no_dp):
            raise SettingsError(
                "The study has no differential privacy. Its sums are personal data, and a hospital that alters its "
                "code can rebuild others' subjects. Ask the lead for a study with --epsilon or, if this hospital "
                "accepts that, pass --no-dp."
            )
        if self.require_dp and (study.settings.colluders == 0 or study.settings.reply_interval == 0):
            raise SettingsError(
                "This hospital's policy requires DP, and the study's would not hold: it needs colluders of at least 1, "
                "and a reply_interval above 0. Ask for a study with the defaults of both."
            )

    def check_timing(self, study: Study, subjects: int) -> None:
        """An interval that the study's author chose binds a hospital only if it does not require DP."""
        releases = study.releases.values() if study.settings.is_private else ()
        needs = {each: SLOWER_MACHINE * subjects * each.sample_rate * each.seconds for each in releases}
        is_too_short = any(need > study.reply_interval(each) for each, need in needs.items())
        if is_too_short and (self.require_dp or study.settings.reply_interval is None):
            raise SettingsError(
                "This hospital would take longer to reply than the study's interval, which would show its size. "
                f"Ask for a study with --reply-interval {math.ceil(max(needs.values()))} or more."
            )


def read_policy(path: Path) -> Policy:
    return read_toml(path, Policy, "policy file", FORMAT)
