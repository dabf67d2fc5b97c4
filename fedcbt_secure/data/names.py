"""Names of regions, measures, hemispheres and populations, across the spellings that tools produce."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

_MEASURE_SPELLINGS = {
    "thickness": "thickavg thick thk thck thicknessaverage meanthickness corticalthickness ct",
    "area": "areas surfarea surfavg surfacearea surf sa",
    "volume": "volumes grayvol vol greyvol volavg",
    "thicknessstd": "thickstd thicknesssd",
    "meancurv": "meancurvature",
    "gauscurv": "gausscurv",
    "foldind": "foldingindex",
    "curvind": "curvatureindex",
    "numvert": "nvertices",
}
MEASURES = {
    spelling: measure for measure, spellings in _MEASURE_SPELLINGS.items() for spelling in (measure, *spellings.split())
}
# FreeSurfer writes a zero where it found no such region. For other measures zero is a value.
POSITIVE_MEASURES = frozenset({"thickness", "area", "volume", "numvert"})

HEMISPHERES = {"lh": "lh", "l": "lh", "left": "lh", "rh": "rh", "r": "rh", "right": "rh"}

# Words in the names of covariates.
AGE, SEX = frozenset({"age"}), frozenset({"sex", "gender", "ptgender"})
SCANNER = frozenset({"scanner", "site", "centre", "center", "vendor", "manufacturer", "protocol", "batch", "coil"})

# ENIGMA tables circulate with 'na' cut out of these names by a search for missing values.
_REGION_MISSPELLINGS = {"entorhil": "entorhinal", "supramargil": "supramarginal"}

# Names made of nothing but words for the whole brain and its tissues, and the structures of FreeSurfer's aseg.
_NOT_A_REGION = re.compile(
    r"(mean|avg|average|global|whole|hemi|hemisphere|cortical|cortex|cerebral|cerebrum|brain|gr[ae]y|white|matter|gm|wm"
    r"|pial|surf|surface|thickness|area|volume|vol|numvert|all|sum|median|overall|weighted|std|sd|value)*"
    r"|wmh|lesions?|motion|e?tiv|icv|(brainseg|supratentorial|mask|subcort|intracranial).*"
    r"|cerebell.*|.*vent|.*ventricle|ventraldc|vessel|choroidplexus"
    r"|thal|thalamus.*|caud|caudate|put|putamen|pal|pallidum|hippo|(whole)?hippocampus|amyg|amygdala"
    r"|accumb.*|brainstem|csf|.*hypointensities|opticchiasm|cc(mid)?(anterior|posterior|central)"
)
_MEDIAL_WALL = re.compile(r"\d*(ctx)?(unknown|corpuscallosum|background)(part|div)?\d*|.*med(ial)?wall.*")
_QUALITY = re.compile(r"q[ca]\d?|quality|rating|euler.*|.*holes|defects?|[sc]nr|iqr|outliers?|flag|excluded?")
_CAPITAL = re.compile("(?<=[a-z])(?=[A-Z][a-z])|(?<=Left|ight)(?=[A-Z])|(?<=[lr]h)(?=[A-Z])")


class PopulationKey(NamedTuple):
    group: str = ""
    hemisphere: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, self)) or "all"


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


@lru_cache(maxsize=16384)
def name_key(name: str) -> str:
    """What stays the same across spellings: `G_and_S_x`, `G&S_x` and `g-and-s x` share a key."""
    parts = [word for word in words(name) if word != "and"]
    if len(parts) > 1:
        parts[0] = HEMISPHERES.get(parts[0], parts[0])
    if len(parts) > 2 and parts[0] == parts[2] in ("lh", "rh"):
        del parts[0]  # lh_7Networks_LH_Vis_1 says it twice
    key = re.sub(r"(?<!\d) | (?!\d)", "", " ".join(parts)) or name
    return MEASURES.get(key) or _REGION_MISSPELLINGS.get(key, key)


def view_named(name: str) -> str:
    """Our spelling of a known measure; any other name as it is."""
    return MEASURES.get(name_key(name), name)


def has_digit(name: str) -> bool:
    return bool(re.search(r"\d", name))


def most(test: Callable[[str], object], names: Collection[str]) -> bool:
    """Whether over half of the names pass the test."""
    return 2 * sum(bool(test(name)) for name in names) > len(names)


def camel_words(name: str) -> list[str]:
    """Also split at capitals, as in lhCortexVol."""
    return words(_CAPITAL.sub(" ", name))


def is_named(name: str, any_of: frozenset[str]) -> bool:
    return not any_of.isdisjoint(camel_words(name))


def is_quality(name: str) -> bool:
    return any(map(_QUALITY.fullmatch, camel_words(name)))


def is_medial_wall(name: str) -> bool:
    """Or one of its numbered pieces. The HCP's atlases label it '???'."""
    return "???" in name or bool(
        _MEDIAL_WALL.fullmatch("".join(word for word in camel_words(name) if word not in HEMISPHERES))
    )


@lru_cache(maxsize=4096)
def is_region(name: str) -> bool:
    """False for totals, scores, subcortical structures, and the medial wall and its numbered pieces."""
    parts = [word for word in camel_words(name) if word not in HEMISPHERES]
    if is_quality(name) or is_medial_wall(name) or {"unknown", "total", "score"} & set(parts):
        return False
    return not _NOT_A_REGION.fullmatch(re.sub(r"(part|div)\d+$|^[lr]h(?=cortex|cerebral)", "", "".join(parts)))


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key under which parcel 2 comes before parcel 10."""
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d{0,18})", name_key(name))]


def view_order(name: str) -> tuple[int, list[tuple[str, int]]]:
    known = list(_MEASURE_SPELLINGS)
    key = name_key(name)
    return known.index(key) if key in known else len(known), natural_order(name)
