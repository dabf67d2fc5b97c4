"""What an id says: whose it is, and of which visit."""

import re
from functools import lru_cache

_NUMBERED_VISIT = r"(?:ses|sess|session|run|visit|timepoint|tp)[-_]?\d{1,3}"
# What people and tools add to an id, or to a file's name, for a visit. The last is a date.
VISIT = (
    rf"{_NUMBERED_VISIT}|(?:wave|follow-?up|fu|scan|mr|v|day|week|wk|month|year)[-_]?\d{{1,2}}|t\d|mr_d\d+"
    r"|(?<=\d{3}_)m\d\d"
    r"|baseline|bl|follow-?up|fu|test|retest|rescan|pre|post|(?:19|20)\d\d-?[01]\d-?[0-3]\d"
)
# In a file's name these are visits too. Inside an id they only raise the question.
VISIT_WORD = (
    rf"{VISIT}|(?:pre|post)-?(?:op|tx|treatment)|before|after|(?:time|rep)[-_]?\d|\d\d?(?:wk|week|mo|month|yr|year)s?"
)
MOST_SCANS_A_PERSON = 20
_VISIT_IN_ID = re.compile(rf"[_/](?:ses|run)-[^\W_].*$|[-_. /]{_NUMBERED_VISIT}$|(?<=\d)(?:[-_. /](?:{VISIT}))+$")
# The stages of a study, in order. A numbered visit is of the third.
_STAGES = (
    r"^$|screening|enrol+(ment)?|sc|scmri",
    r"baseline|base|bl|pre|pre(op|tx|treatment)|before|test|init",
    r"mid|post[a-z]*|after[a-z]*|retest",
    r"follow[a-z]*|fu",
)
UNORDERED = (len(_STAGES), 0.0, ())
_DAYS = {"d": 1.0, "w": 7.0, "m": 30.4375, "y": 365.25}
_UNIT = r"(day|week|wk|month|year|yr|(?:mo|[dwmy])(?![a-z]))"
_LOCAL_DATE = re.compile(r"\d\d?[-./ ]\w+[-./ ]\d")
_RUN = re.compile(r"_?(?<![a-z])(run|dir|acq)-?[^\W_]+")
_PREFIX = re.compile(r"^sub(?:-|(?:j|ject)?_?(?=\d))")
_SURELY_AN_ID = re.compile(
    r"(?<![^\W_])(sub-[^\W_]+|(sub|subj|subject|participant|patient)[-_ ]?\d+|\d{3}_S_\d{4})", re.IGNORECASE
)
_LIKE_AN_ID = re.compile(
    r"(?<![^\W_])((p|s|pt|pat|hc|ctrl|control|case|id)[-_]?\d{2,}|[a-z]*\d{5,})(?!\d)", re.IGNORECASE
)


@lru_cache(maxsize=2**17)
def split_visit(subject: str) -> tuple[str, str]:
    """('sub-01', 'ses-2') from 'sub-01_ses-2'. FreeSurfer's TIMEPOINT.long.BASE is a visit of BASE."""
    timepoint, _, base = subject.casefold().rstrip("/").partition(".long.")
    found = _VISIT_IN_ID.search(timepoint)
    person, visit = (timepoint[: found.start()], found[0][1:]) if found else (timepoint, "")
    if base := re.sub(r"[-_.]?(base|template)$|^(base|template)[-_.]", "", base):
        return base, visit or timepoint
    return person, visit


@lru_cache(maxsize=2**17)
def person_key(subject: str) -> str:
    """Equal for 'sub-0101', 'sub-101_ses-2', '101' and '101.0'."""
    key = _PREFIX.sub("", split_visit(subject)[0])
    return (found[1] if (found := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)) else key) or subject


def id_prefix(subject: str) -> str:
    """The word that `person_key` disregards: 'sub', 'subj', 'subject' or none."""
    return found[0].rstrip("-_") if (found := _PREFIX.match(subject.casefold())) else ""


def person_named(name: str, scan: str) -> str:
    """The name without its visit, in the letters of the scan's id if that starts with it."""
    person = split_visit(name)[0]
    return next((each[: len(person)] for each in (scan, name) if each.casefold().startswith(person)), person)


def without_run(visit: str) -> str:
    return _RUN.sub("", visit)


def visit_key(visit: str) -> str:
    """Equal for 'ses-01_run-2', 'V1' and '1.0', and for 'ses-year1Arm1' and 'year_1_arm_1'."""
    if is_date(visit):
        return visit[:10].replace("-", "") if visit[:4].isdigit() else visit
    key = re.sub(r"^ses-|\.0$|_?arm_?\d+$|[\W_]", "", without_run(visit.casefold()))
    key = re.sub(r"^(ses|sess|session|visit|timepoint|tp|wave|scan|mr|v|t)(?=\d)", "", key)
    return re.sub(r"(?<!\d)0+(?=\d)", "", {"bl": "baseline", "fu": "followup"}.get(key, key))


def is_date(visit: str) -> bool:
    return bool(re.match(r"(19|20)\d\d[-./]?[01]\d[-./]?[0-3]\d", visit) or _LOCAL_DATE.match(visit))


@lru_cache(maxsize=4096)
def visit_order(visit: str) -> tuple[int, float, tuple[tuple[str, int], ...]]:
    """A sort key: a baseline comes first, week 2 before month 1, and visits of no known order are equal and last."""
    stages = (stage for stage, words in enumerate(_STAGES) if re.search(rf"(?<![a-z])({words})(?![a-z])", visit))
    stage = next(stages, 2 if re.search(r"\d|^(ses-)?[a-z]$", visit) else None)
    if stage is None or _LOCAL_DATE.match(visit):
        return UNORDERED  # such a date may start with the day or the month
    spans = re.findall(rf"(?<![a-z]){_UNIT}s?[-_ ]?(\d{{1,5}})", visit)
    spans = spans or [span[::-1] for span in re.findall(rf"(\d{{1,5}})[-_ ]?{_UNIT}", visit)]
    days = sum(_DAYS[unit[0]] * int(count) for unit, count in spans)
    pieces = re.findall(r"([^\W\d_]*)[\W_]*(\d{0,18})", visit)
    return min(stage, 2) if days else stage, days, tuple((word, int(number or -1)) for word, number in pieces)


def is_surely_an_id(name: str) -> bool:
    return bool(_SURELY_AN_ID.search(name))


def looks_like_an_id(name: str) -> bool:
    return is_surely_an_id(name) or bool(_LIKE_AN_ID.search(name))
