"""The atlases that FreeSurfer ships: their regions, in FreeSurfer's order, and each region's lobe."""

import re
from collections.abc import Iterable, Sequence

from .names import HEMISPHERES, camel_words, name_key, natural_order, words

LOBES = {lobe[0].upper(): lobe for lobe in ("frontal", "insula", "cingulate", "temporal", "parietal", "occipital")}

_DESIKAN = """
    bankssts:T caudalanteriorcingulate:C caudalmiddlefrontal:F cuneus:O entorhinal:T fusiform:T
    inferiorparietal:P inferiortemporal:T isthmuscingulate:C lateraloccipital:O lateralorbitofrontal:F
    lingual:O medialorbitofrontal:F middletemporal:T parahippocampal:T paracentral:F parsopercularis:F
    parsorbitalis:F parstriangularis:F pericalcarine:O postcentral:P posteriorcingulate:C precentral:F
    precuneus:P rostralanteriorcingulate:C rostralmiddlefrontal:F superiorfrontal:F superiorparietal:P
    superiortemporal:T supramarginal:P frontalpole:F temporalpole:T transversetemporal:T insula:I
"""
# A sulcus on the border of two lobes is drawn with one of them. Lobes only order the figures.
_DESTRIEUX = """
    G_and_S_frontomargin:F G_and_S_occipital_inf:O G_and_S_paracentral:F G_and_S_subcentral:F
    G_and_S_transv_frontopol:F G_and_S_cingul-Ant:C G_and_S_cingul-Mid-Ant:C G_and_S_cingul-Mid-Post:C
    G_cingul-Post-dorsal:C G_cingul-Post-ventral:C G_cuneus:O G_front_inf-Opercular:F
    G_front_inf-Orbital:F G_front_inf-Triangul:F G_front_middle:F G_front_sup:F
    G_Ins_lg_and_S_cent_ins:I G_insular_short:I G_occipital_middle:O G_occipital_sup:O
    G_oc-temp_lat-fusifor:T G_oc-temp_med-Lingual:O G_oc-temp_med-Parahip:T G_orbital:F
    G_pariet_inf-Angular:P G_pariet_inf-Supramar:P G_parietal_sup:P G_postcentral:P G_precentral:F
    G_precuneus:P G_rectus:F G_subcallosal:C G_temp_sup-G_T_transv:T G_temp_sup-Lateral:T
    G_temp_sup-Plan_polar:T G_temp_sup-Plan_tempo:T G_temporal_inf:T G_temporal_middle:T
    Lat_Fis-ant-Horizont:F Lat_Fis-ant-Vertical:F Lat_Fis-post:I Pole_occipital:O Pole_temporal:T
    S_calcarine:O S_central:F S_cingul-Marginalis:C S_circular_insula_ant:I S_circular_insula_inf:I
    S_circular_insula_sup:I S_collat_transv_ant:T S_collat_transv_post:O S_front_inf:F S_front_middle:F
    S_front_sup:F S_interm_prim-Jensen:P S_intrapariet_and_P_trans:P S_oc_middle_and_Lunatus:O
    S_oc_sup_and_transversal:O S_occipital_ant:O S_oc-temp_lat:T S_oc-temp_med_and_Lingual:T
    S_orbital_lateral:F S_orbital_med-olfact:F S_orbital-H_Shaped:F S_parieto_occipital:P
    S_pericallosal:C S_postcentral:P S_precentral-inf-part:F S_precentral-sup-part:F S_suborbital:F
    S_subparietal:P S_temporal_inf:T S_temporal_sup:T S_temporal_transverse:T
"""
_LOBE_BY_NAME = {entry[:-2]: LOBES[entry[-1]] for entry in (_DESIKAN + _DESTRIEUX).split()}
_NAME_BY_KEY = {name_key(name): name for name in _LOBE_BY_NAME}
_RANK = {name: rank for rank, name in enumerate(_LOBE_BY_NAME)}

_DESIKAN_NAMES = tuple(entry[:-2] for entry in _DESIKAN.split())
ATLASES = {
    "desikan": _DESIKAN_NAMES,
    "dkt": tuple(name for name in _DESIKAN_NAMES if name not in ("bankssts", "frontalpole", "temporalpole")),
    "destrieux": tuple(entry[:-2] for entry in _DESTRIEUX.split()),
}


# Each structure with its other spellings in FreeSurfer's aseg and ENIGMA's LandRvolumes.csv.
_STRUCTURES = {
    "thalamus": "thal thalamusproper",
    "caudate": "caud",
    "putamen": "put",
    "pallidum": "pal",
    "hippocampus": "hippo",
    "amygdala": "amyg",
    "accumbens": "accumb accumbensarea",
    "lateralventricle": "latvent",
}
_STRUCTURE_OF = {spelling: name for name, others in _STRUCTURES.items() for spelling in (name, *others.split())}
_SIDE = "|".join(HEMISPHERES)
_STRUCTURE = re.compile(
    rf"(?:vol|volume|volumeof)?({_SIDE})?({'|'.join(_STRUCTURE_OF)})({_SIDE})?(?:vol|volume)?(?:mm3)?"
)
LEAST_HEAD_SIZE = 200_000  # mm^3, below a newborn's
_HEAD_SIZE = re.compile(r"icv|e?tiv|(estimated)?(total)?intracranialvol(ume)?")

ASEG = "aseg"  # the atlas of data that has only these structures
# What `--outcome subcortical` stands for.
SUBCORTICAL = tuple(f"{side}_{name}" for side in ("lh", "rh") for name in _STRUCTURES)


def standard_name(name: str) -> str | None:
    """One of `SUBCORTICAL` for 'Left-Hippocampus' or 'Lhippo', 'icv' for 'eTIV' and its like, and else None."""
    key = "".join(words(name))
    if (found := _STRUCTURE.fullmatch(key)) and bool(found[1]) != bool(found[3]):
        return f"{HEMISPHERES[found[1] or found[3]]}_{_STRUCTURE_OF[found[2]]}"
    return "icv" if _HEAD_SIZE.fullmatch(key) else None


def known_region(name: str) -> str | None:
    """FreeSurfer's spelling of a region of a known atlas."""
    return _NAME_BY_KEY.get(name_key(name))


def split_hemisphere(region: str) -> tuple[str, str]:
    """('lh', 'cuneus') from 'lh_cuneus'; ('', 'cuneus') from 'cuneus'."""
    found = re.fullmatch(r"(?:ctx[-_])?(?:(lh|l|left)|(rh|r|right))[-_. ](.+)", region, re.IGNORECASE)
    return ("lh" if found[1] else "rh", found[3]) if found else ("", region)


def side_within(label: str) -> str:
    """The hemisphere that a word of the label names, wherever it stands: 'Cuneus_L', '7Networks_LH_Vis_1'."""
    named = [word for word in camel_words(label) if word in HEMISPHERES]
    return HEMISPHERES[max(reversed(named), key=lambda word: len(word) > 1)] if named else ""


def split_glued(label: str) -> tuple[str, str]:
    """('lh', 'cuneus') from CAT12's 'lcuneus' or from 'LeftCuneus', for known regions."""
    for spelling, side in HEMISPHERES.items():
        if label.casefold().startswith(spelling) and (region := known_region(label[len(spelling) :])):
            return side, region
    return "", label


def sides_of(labels: Sequence[str]) -> list[str]:
    """Each label's hemisphere, or ''. Apart from a prefix, a mark counts only if half of the labels have one."""
    folded = {label.casefold() for label in labels}

    def by_twin(label: str) -> str:
        """A bare letter, as in 'lPreCG' or 'PreCGL', needs its twin: 'rACC' alone may be rostral."""
        if code := re.fullmatch(r"1([12])1\d\d", label):  # FreeSurfer's for Destrieux's regions
            return "lh" if code[1] == "1" else "rh"
        for own, other in (("l", "r"), ("r", "l"), ("lh", "rh"), ("rh", "lh")):
            start, end = label.removesuffix(own), label.removeprefix(own)
            if (end != label and other + end in folded) or (start != label and start + other in folded):
                return HEMISPHERES[own]
        return ""

    prefixes = [split_hemisphere(label)[0] for label in labels]
    marks = [
        prefix or side_within(label) or split_glued(label)[0] or by_twin(label.casefold())
        for prefix, label in zip(prefixes, labels, strict=True)
    ]
    return marks if 2 * sum(map(bool, marks)) >= len(labels) else prefixes


def named_codes(labels: Sequence[str]) -> list[str]:
    """FreeSurfer's label codes for Desikan and DKT as names. AAL has codes from 2001 too, but none from 1001."""
    by_offset = dict(zip((number for number in range(1, 36) if number != 4), ATLASES["desikan"], strict=True))
    names = {
        str(base + n): f"{side}_{name}" for base, side in ((1000, "lh"), (2000, "rh")) for n, name in by_offset.items()
    }
    cortical = [label for label in labels if not (label.isdigit() and len(label) < 4)]
    is_freesurfer = names.keys() >= set(cortical) and {label[0] for label in cortical} == {"1", "2"}
    return [names.get(label, label) if is_freesurfer else label for label in labels]


def lobe_of(region: str) -> str | None:
    """The lobe of a known region or of one of its numbered sub-parcels."""
    parent = re.sub(r"[-_. ]*(part|div)?\d+$", "", split_hemisphere(region)[1])
    return _LOBE_BY_NAME.get(known_region(parent) or "")


def atlas_named(annotation: str) -> str:
    """Our name for the atlas of a FreeSurfer annotation, such as 'aparc.a2009s'."""
    folded = annotation.casefold()
    if "dkt" in folded:
        return "dkt"
    if "a2009s" in folded:
        return "destrieux"
    return "desikan" if folded in ("aparc", "aparc.pial", "dk", "dk40", "aparc_dk40") else folded


def atlas_of(regions: Iterable[str]) -> str:
    """The atlas that these names prove, or 'custom'. A part of DKT's names could be Desikan's too."""
    labels = {split_hemisphere(region)[1] for region in regions}
    if labels <= _STRUCTURES.keys():
        return ASEG
    names = set(map(known_region, labels))
    if names <= set(ATLASES["dkt"]):
        return "dkt" if len(names) == len(ATLASES["dkt"]) else "custom"
    return next((atlas for atlas, members in ATLASES.items() if names <= set(members)), "custom")


def canonical_order(regions: Sequence[str]) -> list[str]:
    """Left before right; then FreeSurfer's order for known regions, and natural order for others."""

    def place(region: str) -> tuple[str, int, list[tuple[str, int]]]:
        hemisphere, name = split_hemisphere(region)
        return hemisphere, _RANK.get(known_region(name) or "", len(_RANK)), natural_order(name)

    return sorted(regions, key=place)
