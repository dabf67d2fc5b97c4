"""The words by which the name of a file, a folder or a variable shows that it is a view's or a group's."""

import re
from collections.abc import Collection

from ..names import MEASURES, most, words

_VIEW = re.compile(
    r"(fc|sc|fnc|fa|md|rd|qa|gfa|icvf|odi|cm|len|(mean|edge)?lengths?|n?counts?|fib(er|re)s?|streamlines?|nos|sift"
    r"|weights?|weighted|binary|density|invnodevol|dti|dwi|dmri|(rs)?fmri|bold|func(tional)?|struct(ural)?|morph[a-z]*"
    r"|rest|task|nback|motor|p?corr?|correlations?|pearson|partial|cov(ariance)?|precision|tangent|coh(erence)?|plv"
    r"|w?pli|alpha|beta|gamma|delta|theta|mpc|mind|msn|gd|dist(ance)?|curv(ature)?|sulc|conn(ectivity|ectomes?)?"
    r"|matri(x|ces)|mat|adj(acency)?|net(works?)?|graphs?|eeg|meg)\d?|(view|condition|thr(esh|eshold)?)\d*"
)
_ATLAS = re.compile(
    r"(aal|schaefer|glasser|yeo|power|gordon|shen|craddock|dosenbach|bna?|dk|hcpmmp|mni)\d{1,4}|cc[24]00"
)
_GROUP = re.compile(
    r"(control|ctrl|ctl|hc|cn|nc|tdc?|healthy|patient|pat|px|case|asd|autism|adhd|mci|scz|mdd|pd|male|female|young"
    r"|old|train|test|val)s?|(site|cent(er|re)|hospital|scanner|cohort|study|group|grp|batch|part|chunk)([a-z]|\d+)?|h\d"
)
_KIND_OF_GROUP = re.compile(r"(site|cent(er|re)|hospital|scanner|cohort|group|batch|part|chunk)[-_ ]", re.IGNORECASE)


def is_view_word(word: str) -> bool:
    return word.casefold() in MEASURES or bool(_VIEW.fullmatch(word.casefold()))


def is_known_word(word: str) -> bool:
    """Whether it is anything but a person's id."""
    return is_view_word(word) or bool(_GROUP.fullmatch(word.casefold()) or _ATLAS.fullmatch(word.casefold()))


def differing_words(names: Collection[str]) -> dict[str, list[str]]:
    """Each name's words, without those that all the names have."""
    shared = set.intersection(*(set(words(name)) for name in names)) if len(names) > 1 else set()
    return {name: [word for word in words(name) if word not in shared] for name in names}


def name_views(names: Collection[str]) -> bool:
    """Whether most of these names differ by a word for a view."""
    differing = differing_words(names).values()
    is_numbered = all(re.search(r"(view|condition)[-_ ]\d+$", name, re.IGNORECASE) for name in names)
    return is_numbered or 2 * sum(any(map(is_view_word, each)) for each in differing) > sum(map(bool, differing))


def name_groups(names: Collection[str]) -> bool:
    """Whether most of these names differ by a word for a group or a site."""
    own = differing_words(names)
    return all(map(_KIND_OF_GROUP.search, names)) or most(lambda name: any(map(_GROUP.fullmatch, own[name])), names)
