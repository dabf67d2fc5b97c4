"""Whether the names of regions and views may leave the hospital, as they do in a study file."""

import re
from collections.abc import Sequence

from ..errors import DataError
from ..text import listing
from .atlases import known_region, split_hemisphere
from .dataset import Dataset
from .ids import is_surely_an_id, looks_like_an_id, person_key
from .names import name_key, words
from .readers.vocabulary import is_known_word

# An e-mail address or a date.
_PERSONAL = re.compile(r"\w@\w|(19|20)\d\d-?[01]\d-?[0-3]\d")
# Desikan's and Destrieux's label codes, which look like ids.
_CODE = re.compile(r"1[12]1\d\d")


def check_public_names(dataset: Dataset, chosen_views: Sequence[str]) -> None:
    """Raise if a name may be a person's. A view that the user spelt out in `chosen_views` is trusted further."""
    people = {key for subject in dataset.ids if not (key := person_key(subject)).isdigit() or len(key) > 4}
    spelt_out = set(map(name_key, chosen_views))

    def has_own_id(name: str) -> bool:
        return person_key(name) in people or any(word in people for word in words(name) if re.search(r"\d", word))

    def is_personal(name: str) -> bool:
        return is_surely_an_id(name) or bool(_PERSONAL.search(name))

    for subjects in dataset.hemispheres.values():
        unknown = [region for region in subjects.regions if not known_region(split_hemisphere(region)[1])]
        # Glasser's atlas has a few regions such as p24 and s32.
        alike = [name for name in unknown if has_own_id(name) or (looks_like_an_id(name) and not _CODE.fullmatch(name))]
        if doubtful := list(filter(is_personal, unknown)) or (alike if 2 * len(alike) > len(subjects.regions) else []):
            raise _refusal("regions", doubtful, "If they are regions, rename them, as in parcel_1.")
        doubtful = [view for view in [*subjects.views, subjects.atlas] if is_personal(view) or has_own_id(view)]
        for view in subjects.views:
            # With one subject, nothing shows that a file's name is a view's and not another person's.
            is_plain = all(is_known_word(word) or word.isdigit() for word in words(view))
            is_unproven = len(subjects) == 1 and not (subjects.morphological or is_plain)
            if name_key(view) not in spelt_out and (looks_like_an_id(view) or view.isdigit() or is_unproven):
                doubtful.append(view)
        if doubtful:
            raise _refusal("views", doubtful, "If they are views, name them with --views, or rename them.")


def _refusal(what: str, names: Sequence[str], mend: str) -> DataError:
    return DataError(
        f"The {what} would be named {listing(dict.fromkeys(names))}, which may be people's ids, and the study file "
        f"goes to every hospital. Look at the data with 'fedcbt inspect', and set the reading right with --layout or "
        f"--columns. {mend}"
    )
