"""The records that a study is made of: its parties' cards, its populations and its terms."""

from collections.abc import Iterable, Sequence
from typing import Self

import msgspec

from ..data.names import name_key
from ..errors import SettingsError
from ..text import listing

_LONGEST_TERM = 2000


class Member(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A party's public card: its Ed25519 key for signing and its X25519 key for the connection.

    `views` and `groups` are those that a hospital holds. None named means all of the study's.
    """

    name: str
    signing_key: bytes
    transport_key: bytes
    views: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in (self.name, *self.views, *self.groups):
            check_name(name)
        if len(self.signing_key) != 32 or len(self.transport_key) != 32:
            raise SettingsError(f"A key of '{self.name}' is damaged. Copy it again from their card.")

    def holding(self, views: Iterable[str] = (), groups: Iterable[str] = ()) -> Self:
        return msgspec.structs.replace(self, views=tuple(views), groups=tuple(groups))

    def has_keys_of(self, other: "Member") -> bool:
        return self.holding() == other.holding()

    def within(self, views: Sequence[str], groups: Sequence[str]) -> Self:
        """With only what a study of these views and groups uses, in its order and spelling."""
        return self.holding(self._among(self.views, views, "views"), self._among(self.groups, groups, "groups"))

    def _among(self, held: Sequence[str], wanted: Sequence[str], what: str) -> list[str]:
        key = name_key if what == "views" else str.casefold
        common = [name for name in wanted if key(name) in map(key, held)]
        if held and wanted and not common:
            raise SettingsError(
                f"{self.name} holds {listing(held)}, and the study's {what} are {listing(wanted)}. Leave that "
                "hospital out, or mend the names."
            )
        return common if len(common) < len(wanted) else []


class Population(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One template to learn. Populations of different groups must share no subject."""

    name: str
    group: str = ""
    hemisphere: str = ""
    regions: tuple[str, ...]

    @property
    def edge_count(self) -> int:
        return len(self.regions) * (len(self.regions) - 1) // 2


class Panel(msgspec.Struct, frozen=True):
    """The populations of one hemisphere: their places in the study, one for each group, in the groups' order."""

    populations: tuple[int, ...]
    hemisphere: str
    regions: tuple[str, ...]

    @property
    def edge_count(self) -> int:
        return len(self.regions) * (len(self.regions) - 1) // 2


def panels_of(populations: Sequence[Population], groups: Sequence[str]) -> tuple[Panel, ...]:
    """Without groups, each population is a panel."""
    members: dict[object, list[int]] = {}
    for index, each in enumerate(populations):
        members.setdefault((each.hemisphere, each.regions) if each.group else index, []).append(index)
    panels = []
    for indices in members.values():
        indices.sort(key=lambda index: groups.index(populations[index].group))
        if [populations[index].group for index in indices] != list(groups):
            raise SettingsError(f"Each of the groups {listing(groups)} needs the same hemispheres and regions, once.")
        panels.append(Panel(tuple(indices), populations[indices[0]].hemisphere, populations[indices[0]].regions))
    return tuple(panels)


class Terms(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What the hospitals' privacy officers are asked to agree to, in the lead's own words."""

    purpose: str = ""
    responsible: str = ""
    ethics: str = ""
    retention: str = ""
    withdrawal: str = ""

    def __post_init__(self) -> None:
        for name, text in msgspec.structs.asdict(self).items():
            if len(text) > _LONGEST_TERM or not "".join(text.split()).isprintable():
                raise SettingsError(f"The study's {name} must be printable text of at most {_LONGEST_TERM} characters.")


def check_name(name: str) -> None:
    if not (0 < len(name) <= 80 and name.replace("\u200d", "").isprintable() and name == name.strip()):
        raise SettingsError(f"{name[:80]!r} cannot be a name. Use 1 to 80 printable characters.")
