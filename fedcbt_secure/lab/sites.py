"""Simulated hospitals: from arrays, from a file each, or dealt out of one pooled data set."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import msgspec
from numpy.typing import ArrayLike

from ..arguments import Seed, checked, checked_fields
from ..core.admission import SCANNER, is_unnamed
from ..core.parts import Population
from ..core.study import MAX_HOSPITALS
from ..data.dataset import Dataset
from ..data.names import HEMISPHERES, PopulationKey, name_key, words
from ..data.subjects import Subjects, numbered, only, pooled
from ..errors import DataError
from ..text import listing, printable
from .draws import deal

Held = dict[str, Subjects]
# Networks [subjects, regions, regions, views], subjects, what `read` returns, or subjects by population.
HospitalData = ArrayLike | Subjects | Dataset | Mapping[str, Subjects] | Mapping[PopulationKey, Subjects]


@checked_fields
@dataclass(frozen=True, eq=False)
class Sites:
    """Each hospital's subjects by population, all with the same order of regions and views.

    A hospital may lack views, and groups. It then has no subjects in those groups' populations.
    """

    holdings: dict[str, Held]
    populations: tuple[Population, ...]

    @classmethod
    @checked(data=["hospitals"])
    def of(cls, hospitals: "Hospitals") -> "Sites":
        """From `hospitals` as `simulate` takes them. Example: `Sites.of({"north": a, "east": b, "west": c})`"""
        if isinstance(hospitals, Sites):
            return hospitals
        if not isinstance(hospitals, Mapping):
            hospitals = {f"hospital-{number + 1}": data for number, data in enumerate(hospitals)}
        holdings: dict[str, Held] = {}
        populations: dict[str, Population] = {}
        for name, data in hospitals.items():
            with faults_at(name):
                own_populations, holdings[name] = _by_population(data)
                populations |= {each.name: _merged(populations.get(each.name, each), each) for each in own_populations}
        if not populations:
            raise DataError("No hospital has any data. A study needs at least three hospitals.")
        given = cls(holdings, tuple(populations.values()))
        return cls({name: _aligned(given, name) for name in holdings}, given.populations)

    @classmethod
    @checked(data=["populations"])
    def dealt(
        cls, populations: Mapping[PopulationKey, Subjects] | Mapping[str, Subjects], hospitals: int, seed: Seed = 0
    ) -> "Sites":
        """The subjects of pooled `populations`, shared out among so many equal `hospitals` by a `seed`.

        Example: `Sites.dealt(dataset.populations(), 6)`
        """
        return cls.of([populations]).redealt(hospitals, seed)

    @classmethod
    @checked(data=["dataset", "populations"])
    def by_site(
        cls,
        dataset: Dataset,
        populations: Mapping[PopulationKey, Subjects],
        column: str,
        least_subjects: int,
        *,
        may_lack_groups: bool = False,
    ) -> "Sites":
        """A hospital for each value of `column`. A site with under `least_subjects` people is left out.

        So is a site that has nobody in some group, unless sites `may_lack_groups`.

        Example: `Sites.by_site(dataset, dataset.populations("dx"), "site", least_subjects=10)`
        """
        if not populations:
            raise DataError("There are no populations. Give those of dataset.populations().")
        site_of, members = dataset.column(column), dict[str, set[str]]()
        for subject in dataset.ids:
            if subject in site_of:
                members.setdefault(site_of[subject], set()).add(subject)
            else:
                dataset.findings.leave_out(subject, f"no value for {printable(column)}")
        if len(members) > MAX_HOSPITALS:
            raise DataError(
                f"'{printable(column)}' has {len(members)} values, and a study takes {MAX_HOSPITALS} hospitals. Check "
                "--site-column."
            )
        sites = {}
        for site in sorted(members):
            held = {key: only(part, members[site]) for key, part in populations.items()}
            lacking = {key.group for key, part in held.items() if not len(part)}
            held = {key: part.take(slice(0)) if key.group in lacking else part for key, part in held.items()}
            if len(_people(held)) >= max(1, least_subjects) and (may_lack_groups or not lacking):
                sites[site] = held
        if small := [site for site in sorted(members) if site not in sites]:
            why = f"under {least_subjects} subjects{'' if may_lack_groups else ' or nobody in a group'}"
            dataset.findings.notes.append(note := f"Sites left out, with {why}: {listing(small, len(small))}.")
            if not sites:
                raise DataError(f"{note} That is all of them. Lower --least-subjects, or use fewer groups.")
        kept = set().union(*map(_people, sites.values()))
        gone = {(who, key.group) for key, part in populations.items() for who in part.ids if who not in kept}
        return cls.of(sites).having_left_out(gone.union(*(part.left_out for part in populations.values())))

    def having_left_out(self, people: Collection[tuple[str, str]]) -> Self:
        """Those left out of pooled data are counted once, at the first hospital. Each is an id and a group."""
        holdings = {
            name: {key: replace(part, left_out=() if place else tuple(people)) for key, part in held.items()}
            for place, (name, held) in enumerate(self.holdings.items())
        }
        return replace(self, holdings=holdings)

    @property
    def every_part(self) -> list[Subjects]:
        """Each population's subjects at each hospital."""
        return [part for held in self.holdings.values() for part in held.values()]

    @property
    def covariates(self) -> tuple[str, ...]:
        """All that any subjects carry."""
        return tuple(dict.fromkeys(name for part in self.every_part for name in part.covariates if name != SCANNER))

    @property
    def outcomes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.every_part for name in part.outcomes))

    @property
    def are_measures(self) -> bool:
        return all(part.morphological for part in self.every_part)

    @property
    def views(self) -> tuple[str, ...]:
        """All that anyone holds, in the order and spelling of the first hospital that holds the most."""
        views: dict[str, str] = {}
        for own in sorted(map(self.views_of, self.holdings), key=len, reverse=True):
            views |= {name_key(view): view for view in own if name_key(view) not in views}
        return tuple(views.values())

    def views_of(self, hospital: str) -> tuple[str, ...]:
        return next((subjects.views for subjects in self.holdings[hospital].values()), ())

    def groups_of(self, hospital: str) -> list[str]:
        return [each.group for each in self.populations if each.group and len(self.holdings[hospital][each.name])]

    @property
    def differ(self) -> bool:
        return not all(map(len, self.every_part)) or len(set(map(self.views_of, self.holdings))) > 1

    def require_same(self, what: str) -> None:
        if self.differ:
            raise DataError(
                f"The hospitals differ in their views or groups, and {what} needs the same at all. Choose common ones "
                "with --views and --group, or score such a study with simulate --holdout."
            )

    def restricted(self, views: Mapping[str, Sequence[str]], groups: Mapping[str, Sequence[str]]) -> Self:
        """Each hospital with only these of its views and groups. None named means all."""

        def narrowed(hospital: str, population: Population) -> Subjects:
            subjects, wanted = self.holdings[hospital][population.name], set(map(name_key, views[hospital]))
            places = [place for place, view in enumerate(subjects.views) if name_key(view) in wanted or not wanted]
            if len(places) < len(wanted) or not set(groups[hospital]) <= {each.group for each in self.populations}:
                raise DataError(f"{hospital} must hold {listing([*views[hospital], *groups[hospital]])}, and does not.")
            subjects = subjects.narrowed(list(range(len(subjects.regions))), places)
            return subjects if population.group in (groups[hospital] or [population.group]) else subjects.take(slice(0))

        holdings = {name: {each.name: narrowed(name, each) for each in self.populations} for name in self.holdings}
        return replace(self, holdings=holdings)

    def as_groups(self) -> Self:
        """Plainly named populations as groups, if they have the same regions and are not seen to share a subject."""
        populations = self.populations
        names_side = any(each.group or not HEMISPHERES.keys().isdisjoint(words(each.name)) for each in populations)
        if len(populations) == 1 or names_side or len({(each.hemisphere, each.regions) for each in populations}) > 1:
            return self
        for held in self.holdings.values():
            marks = [mark for part in held.values() for mark in _marks_of(part)]
            if len(set(marks)) < len(marks) and all(map(len, self.every_part)):
                return self
        return replace(self, populations=tuple(msgspec.structs.replace(each, group=each.name) for each in populations))

    def pooled(self) -> Held:
        """Ids are qualified by hospital, because two hospitals may number their subjects alike."""
        if len(self.holdings) == 1:
            return next(iter(self.holdings.values()))
        self.require_same("pooling them")
        qualified: dict[str, list[Subjects]] = {each.name: [] for each in self.populations}
        for name, held in self.holdings.items():
            for population, part in held.items():
                qualified[population].append(replace(part, ids=tuple(f"{name}/{who}" for who in part.ids)))
        return {population: pooled(parts) for population, parts in qualified.items()}

    def redealt(self, hospitals: int, seed: int = 0) -> Self:
        if not 1 <= hospitals <= MAX_HOSPITALS:
            raise DataError(f"Subjects cannot be dealt to {hospitals} hospitals. Choose from 3 to {MAX_HOSPITALS}.")
        everyone = self.pooled()
        hands = deal(everyone, hospitals, seed)
        dealt = replace(self, holdings={f"hospital-{n + 1}": _with(everyone, hand) for n, hand in enumerate(hands)})
        return dealt.having_left_out({each for part in everyone.values() for each in part.left_out})

    def fold(self, fold: int, folds: int, seed: int) -> tuple[Self, Self]:
        """Each hospital's training and test subjects. A subject is on one side in all populations."""
        training, test = {}, {}
        for name, held in self.holdings.items():
            hands = deal(held, folds, seed + 1)
            test[name] = _with(held, hands.pop(fold))
            training[name] = _with(held, set().union(*hands))
        return replace(self, holdings=training), replace(self, holdings=test)

    def parts(self, population: int = 0) -> list[Subjects]:
        """One population's subjects at each hospital."""
        return [held[self.populations[population].name] for held in self.holdings.values()]


Hospitals = Sites | Sequence[HospitalData] | Mapping[str, HospitalData]


def _people(held: Mapping[PopulationKey, Subjects]) -> set[str]:
    return {subject for part in held.values() for subject in part.ids}


def _marks_of(subjects: Subjects) -> set[str | bytes]:
    return {*(() if is_unnamed(subjects) else subjects.ids), *(values.tobytes() for values in subjects.values)}


def _with(held: Held, ids: set[str]) -> Held:
    return {population: only(subjects, ids) for population, subjects in held.items()}


def _by_population(data: HospitalData) -> tuple[tuple[Population, ...], Held]:
    data = data.populations() if isinstance(data, Dataset) else data
    populations, held = [], {}
    for key, part in data.items() if isinstance(data, Mapping) else [("all", data)]:
        if not isinstance(key, str | PopulationKey):
            raise DataError(f"Populations are named by text, not by {type(key).__name__}.")
        # Nothing shows that plainly named populations share no subject, so they get no group.
        name, (group, hemisphere) = (key.name, key) if isinstance(key, PopulationKey) else (key, PopulationKey())
        held[name] = part if isinstance(part, Subjects) else Subjects.from_graphs(part)
        hemisphere = hemisphere or held[name].hemisphere
        populations.append(Population(name=name, group=group, hemisphere=hemisphere, regions=held[name].regions))
    return tuple(populations), held


@contextmanager
def faults_at(hospital: str) -> Iterator[None]:
    try:
        yield
    except DataError as fault:
        raise DataError(f"At {hospital}: {fault}") from None


def _merged(known: Population, own: Population) -> Population:
    """Both hemispheres have the same region names, so nothing else would show that they were mixed."""
    if known.hemisphere and own.hemisphere not in ("", known.hemisphere):
        raise DataError(
            f"It holds the hemisphere {own.hemisphere}, and others hold {known.hemisphere}. Read the same one."
        )
    return msgspec.structs.replace(known, hemisphere=known.hemisphere or own.hemisphere)


def _aligned(given: Sites, hospital: str) -> Held:
    """Views without names match by position, so those cannot differ."""
    held, everyone, own = given.holdings[hospital], given.views, set(map(name_key, given.views_of(hospital)))
    has_names = set(everyone).isdisjoint(numbered("view", len(everyone)))
    views, aligned = [view for view in everyone if name_key(view) in own or not has_names], {}
    with faults_at(hospital):
        _require_whole_groups(given.populations, held)
        for name in (population.name for population in given.populations):
            first, model = next((other, parts[name]) for other, parts in given.holdings.items() if name in parts)
            nobody = model.take(slice(0))
            nobody = replace(nobody, values=nobody.values[:, [0] * len(views)], views=tuple(views))
            aligned[name] = held.get(name, nobody).aligned(model.regions, views, model.atlas, first)
    return aligned


def _require_whole_groups(populations: Sequence[Population], held: Held) -> None:
    """A hospital may lack a group, but not a hemisphere. A plain name is a group's, unless it names a side."""
    own_groups = {each.group for each in populations if each.name in held} - {""}
    is_mixed = len({bool(each.group) for each in populations}) > 1
    for each in populations:
        is_group = each.group or (each.name != "all" and HEMISPHERES.keys().isdisjoint(words(each.name)))
        if each.name not in held and (is_mixed or not held or not is_group or each.group in own_groups):
            raise DataError(
                f"It holds {listing(held)}, but others hold {listing(each.name for each in populations)}. Choose a "
                "--hemisphere, and name the groups alike."
            )
