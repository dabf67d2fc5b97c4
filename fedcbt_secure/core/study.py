"""A study: who takes part, in which cohorts, on what, with which settings."""

import math
import secrets
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Self

import msgspec

from ..data.names import name_key
from ..data.subjects import check_limits
from ..errors import ProtocolError, SettingsError
from ..secagg import Protocol, protocol_named
from ..secagg.protocol import LEAST_PARTIES, WHY_THREE, least_threshold
from ..text import listing
from .budget import Allotment, Budget, calibrate
from .coverage import Coverage
from .fingerprint import fingerprint_of, study_digest
from .parts import Member, Panel, Population, Terms, check_name, panels_of
from .plan import CHARGED, Planned, Release
from .settings import Settings
from .variables import Variable

FORMAT = 3
MAX_HOSPITALS = 255
MAX_POPULATIONS = 64
# The default interval between replies hides a hospital of this many subjects in each group, on a machine half as fast.
SUBJECTS_HIDDEN, SLOWER_MACHINE, _SHORTEST_INTERVAL = 500, 2, 0.1

Cohort = tuple[str, ...]


class Study(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """All that the parties agree on. Whatever else they must share, such as the DP budget, is derived from it here.

    The `plan` follows from the rest: see `analyses.plan.planned`. A study without one releases nothing.
    """

    format: int
    name: str
    id: str
    cohorts: tuple[Cohort, ...]
    atlas: str
    views: tuple[str, ...]
    terms: Terms = Terms()
    settings: Settings
    populations: tuple[Population, ...]
    coordinator: Member
    hospitals: tuple[Member, ...]
    address: str = ""
    plan: tuple[Planned, ...] = ()

    @classmethod
    def new(
        cls,
        name: str,
        coordinator: Member,
        hospitals: Sequence[Member],
        populations: Sequence[Population],
        views: Sequence[str],
        atlas: str,
        settings: Settings,
        cohorts: Sequence[Sequence[str]] | None = None,
        terms: Terms | None = None,
    ) -> Self:
        names, groups = [hospital.name for hospital in hospitals], _groups_of(populations)
        study = cls(
            format=FORMAT,
            name=name,
            id=secrets.token_hex(16),
            cohorts=tuple(map(tuple, cohorts or default_cohorts(names, settings))),
            atlas=atlas,
            views=tuple(views),
            terms=terms or Terms(),
            settings=settings,
            populations=tuple(populations),
            coordinator=coordinator.holding(),
            hospitals=tuple(hospital.within(views, groups) for hospital in hospitals),
        )
        if cohorts or len(study.cohorts) == 1 or study.coverage.is_complete:
            return study
        return msgspec.structs.replace(study, cohorts=tuple(study.coverage.cohorts(LEAST_PARTIES)))

    def __post_init__(self) -> None:
        check_name(self.name)
        if not 1 <= len(self.hospitals) <= MAX_HOSPITALS or not 1 <= len(self.populations) <= MAX_POPULATIONS:
            raise SettingsError(
                f"A study takes up to {MAX_HOSPITALS} hospitals and 1 to {MAX_POPULATIONS} populations."
            )
        members = (self.coordinator, *self.hospitals)
        _require_distinct([member.name for member in members], "party names")
        _require_distinct([key for m in members for key in (m.signing_key, m.transport_key)], "keys")
        _require_distinct([population.name for population in self.populations], "population names")
        _require_distinct([name_key(view) for view in self.views], "views")
        for population in self.populations:
            check_name(population.name)
            check_limits(0, len(population.regions), len(self.views))
            _require_distinct([name_key(region) for region in population.regions], "regions")
        if len({bool(population.group) for population in self.populations}) > 1:
            raise SettingsError("Either every population names a group, or none does.")
        if not all(self.cohorts) or sorted(name for cohort in self.cohorts for name in cohort) != sorted(self.names):
            raise SettingsError(f"The cohorts must hold each of {listing(self.names)} exactly once, and no one else.")
        if self.settings.is_private and (self.honest_in_a_sum < 1 or self.threshold > max(3, len(self.names))):
            raise SettingsError("There are too many colluders: at least one hospital of every sum must be honest.")
        panels_of(self.populations, self.groups)
        self._check_holdings()

    def _check_holdings(self) -> None:
        groups = _groups_of(self.populations)
        for member in self.hospitals:
            if not (set(member.views) <= set(self.views) and set(member.groups) <= set(groups)):
                raise SettingsError(f"The views and groups of {member.name} must be the study's, and spelt alike.")
        if self.protocol.survives_dropouts and not self.coverage.is_complete:
            raise SettingsError(
                f"A sum of {self.settings.protocol} may lack single hospitals, and so leave one alone with a view or a "
                "group. Use pairwise where hospitals differ in what they hold."
            )

    def require_cohorts(self) -> None:
        if min(map(len, self.cohorts)) < LEAST_PARTIES:
            raise SettingsError(f"A study, and each of its cohorts, needs at least three hospitals: {WHY_THREE}.")
        if not self.coverage.is_complete:
            self.coverage.require_holders()
            for cohort in self.cohorts:
                self.coverage.require_hidden(cohort)

    def require_protection(self) -> None:
        """Raise unless this study keeps the promise. Only experiments on one machine may skip this."""
        self.require_cohorts()
        if ":" in self.settings.protocol:
            raise SettingsError("A real study cannot use a protocol of your own, which only `simulate` takes.")
        if not self.protocol.hides_inputs:
            raise SettingsError("A real study cannot use the plain protocol, which masks nothing. Use pairwise.")

    def require_coordinator(self, card: Member) -> None:
        if card != self.coordinator:
            raise SettingsError(
                f"The key of '{card.name}' is not that of the study's coordinator. Pass the right --key."
            )

    @cached_property
    def digest(self) -> bytes:
        """Covers every value and no layout: comments and spacing in the file do not change it."""
        return study_digest(self)

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.digest)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(hospital.name for hospital in self.hospitals)

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """Each subject is in exactly one. A study that names none has one, whose name is empty."""
        return tuple(dict.fromkeys(population.group for population in self.populations))

    @cached_property
    def panels(self) -> tuple[Panel, ...]:
        return panels_of(self.populations, self.groups)

    @cached_property
    def largest_network(self) -> int:
        """The values in one subject's views of one panel."""
        return len(self.views) * max(panel.edge_count for panel in self.panels)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return self.settings.variables

    @cached_property
    def coverage(self) -> Coverage:
        groups = tuple(population.group for population in self.populations)
        comparing = self.hospitals if self.settings.compares_groups else ()
        compared = [pair for each in comparing for pair in combinations(each.groups or self.groups, 2)]
        return Coverage(
            self.views,
            groups,
            tuple(dict.fromkeys(compared)),
            {each.name: tuple(v for v in self.views if v in (each.views or self.views)) for each in self.hospitals},
            {each.name: each.groups or tuple(dict.fromkeys(groups)) for each in self.hospitals},
        )

    def member(self, card: Member) -> Member:
        """The hospital with these keys, as the study lists it."""
        for hospital in filter(card.has_keys_of, self.hospitals):
            return hospital
        raise SettingsError(
            f"Key not listed: the study has no hospital '{card.name}' with this key. Send your card to its author."
        )

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def in_order(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(names, key=self.places.__getitem__))

    def places_of(self, names: Iterable[str]) -> bytes:
        return bytes(map(self.places.__getitem__, names))

    def participants_at(self, places: bytes) -> tuple[str, ...]:
        """The hospitals at these places, if they keep the cohort rule."""
        if list(places) != sorted(set(places)) or max(places, default=0) >= len(self.names):
            raise ProtocolError("bad-participants", "The participants are not the study's, each once and in its order.")
        names = tuple(map(self.names.__getitem__, places))
        if sum(map(len, set(map(self._block_of.__getitem__, names)))) > len(names):
            raise ProtocolError("split-cohort", "The participants split a cohort. Every sum must hold whole cohorts.")
        if len(names) < self.threshold:
            raise ProtocolError("below-threshold", "There are fewer participants than the study's threshold.")
        return names

    def cohorts_at(self, places: bytes) -> tuple[str, ...]:
        """The same, and whole cohorts under every protocol."""
        names = self.participants_at(places)
        if not set(names).issuperset(peer for name in names for peer in self.cohort_of(name)):
            raise ProtocolError("split-cohort", "An analysis must hold whole cohorts.")
        return names

    def cohort_of(self, name: str) -> Cohort:
        return next(cohort for cohort in self.cohorts if name in cohort)

    @cached_property
    def _block_of(self) -> dict[str, Cohort]:
        return {name: block for block in self.blocks for name in block}

    @cached_property
    def identities(self) -> dict[str, bytes]:
        return {hospital.name: hospital.signing_key for hospital in self.hospitals}

    @cached_property
    def protocol(self) -> Protocol:
        return protocol_named(self.settings.protocol)

    @cached_property
    def blocks(self) -> tuple[Cohort, ...]:
        """The hospitals that enter a sum together or not at all: cohorts, unless the protocol gives them up."""
        return tuple((name,) for name in self.names) if self.protocol.survives_dropouts else self.cohorts

    @cached_property
    def threshold(self) -> int:
        """The fewest hospitals in any sum that can be opened."""
        if self.protocol.survives_dropouts:
            return least_threshold(len(self.names), self.settings.colluders)
        return min(map(len, self.cohorts))

    @property
    def honest_in_a_sum(self) -> int:
        """Each hospital adds 1 / sqrt of this much of the noise."""
        return self.threshold - self.settings.colluders

    @property
    def fraction(self) -> float:
        is_as_published = self.settings.recipe == "paper" and not self.settings.is_private
        of_paper = 1 / 3 if self.settings.aggregation == "temporal" else 0.91
        return self.settings.fraction or (of_paper if is_as_published else 1.0)

    @property
    def blocks_a_round(self) -> int:
        return max(1, math.floor(self.fraction * len(self.blocks) + 1e-9))

    @cached_property
    def releases(self) -> dict[tuple[str, str], Release]:
        """All that this study's hospitals may release, by the names of the analysis and the release."""
        return {(planned.name, release.name): release for planned in self.plan for release in planned.releases}

    def release(self, analysis: str, name: str) -> Release:
        if (analysis, name) not in self.releases:
            raise ProtocolError("unplanned", "An analysis asks for something that the study's plan does not release.")
        return self.releases[analysis, name]

    @cached_property
    def most_sums(self) -> int:
        """What a hospital will answer: about three times the plan, which leaves room for retries."""
        return 3 * sum(release.steps for release in self.releases.values()) + 200

    @cached_property
    def budget(self) -> Budget:
        allotments = tuple(
            Allotment(*names, release.steps, release.weight, release.sample_rate)
            for names, release in self.releases.items()
            if release.kind in CHARGED
        )
        return calibrate(allotments, epsilon=self.settings.epsilon, delta=self.settings.delta)

    def noise_in(self, analysis: str, name: str, hospitals: int) -> float:
        """The standard deviation of the noise in a total over so many hospitals, or in an own sum."""
        kind = self.release(analysis, name).kind
        if not self.settings.is_private or kind not in CHARGED:
            return 0.0
        full = self.budget.noise(analysis, name)
        return full if kind == "own sum" else full * (hospitals / self.honest_in_a_sum) ** 0.5

    def reply_interval(self, release: Release) -> float:
        """Under DP, work on subjects lasts a multiple of this many seconds, whatever their number."""
        if self.settings.reply_interval is not None:
            return self.settings.reply_interval
        subjects = SUBJECTS_HIDDEN * len(self.groups) * release.sample_rate
        return max(_SHORTEST_INTERVAL, SLOWER_MACHINE * subjects * release.seconds)


def default_cohorts(names: Sequence[str], settings: Settings) -> list[Sequence[str]]:
    """As many cohorts as keep three members each.

    With DP there is one, because a larger cohort needs less noise.
    """
    count = 1 if settings.is_private else max(1, len(names) // LEAST_PARTIES)
    return [names[len(names) * number // count : len(names) * (number + 1) // count] for number in range(count)]


def _groups_of(populations: Iterable[Population]) -> list[str]:
    return list(dict.fromkeys(population.group for population in populations if population.group))


def _require_distinct(items: Sequence[object], what: str) -> None:
    if len(set(items)) < len(items):
        raise SettingsError(f"The study's {what} must all differ, but one is repeated.")
