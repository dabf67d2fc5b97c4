"""Which columns of a table say whose a row is, and of which visit."""

import re

import pandas as pd

from .cells import clean
from .ids import MOST_SCANS_A_PERSON, UNORDERED, looks_like_an_id, visit_order
from .names import name_key, words

_ID_NAMES = re.compile(
    r"(file|sub|subj|subject|participant|patient|scan|case|record|srcsubject)s?(id|ids|key|name|code|no|number|label)?"
    r"|id|(image|mri?|exam)u?id|eid|ptid|rid|fsid|measure(volume|thickness|area)"
)
_ID_WORD = "(ids?|identifier|key|name|code|no|nr|num|number|nummer|label)"
_PERSON = "(sub|subj|subject|participant|patient|pat|pt|proband|person|individual|volunteer)"
_PERSON_NAMES = re.compile(
    rf"[a-z]*(subject|participant|patient|proband)(en)?{_ID_WORD}|{_PERSON}{_ID_WORD}|{_ID_WORD}{_PERSON}"
    r"|sub|subj|subjects?|participant|patient|proband|person|f?eid|rid|mrn|ursi|pid|guid|pseudonym"
)
_LOOSE_ID_NAMES = re.compile(
    rf"[a-z0-9]*(ids?|identifier|pseudonym)|id[a-z]*|(study|mri?|exam|image)?{_ID_WORD}s?|sujeto?|soggetto|paciente"
)
SOMEONE_ELSE = re.compile(r"fam|mother|father|parent|sib|pair|twin|match|partner|spouse|house")
_NOT_A_PERSON = re.compile(r"site|cent(er|re)|scanner|visit|ses|group|batch|cohort|dx|diag|region|roi")
_VISIT_NAMES = re.compile(
    r"(bids|mri?|study|scan|imaging|redcap)?(visit|ses|session|timepoint|tp|wave|event|run|instance)"
    r"(id|name|no|nr|num|number|code|label)?|viscode2?"
    r"|(exam|scan|mri|visit|session|interview|acq|acquisition)?date|acqtime"
)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAMES.fullmatch("".join(words(name))))


def is_person_name(name: str) -> bool:
    """Whether a column of this name identifies the person, and not a scan or a file."""
    return bool(_PERSON_NAMES.fullmatch("".join(words(name))))


def may_name_ids(name: str) -> bool:
    key = "".join(words(name))
    is_another = SOMEONE_ELSE.search(key) or _NOT_A_PERSON.search(key)
    return is_person_name(name) or bool(_LOOSE_ID_NAMES.fullmatch(key) and not is_another)


def is_visit_name(name: str) -> bool:
    return bool(_VISIT_NAMES.fullmatch("".join(words(name))))


def visit_columns(cells: pd.DataFrame) -> list[str]:
    """By their names, or by BIDS's ses- in their cells."""
    first = cells.iloc[:1].to_numpy().ravel().tolist() or [""] * cells.shape[1]
    return [name for name, cell in zip(cells, first, strict=True) if is_visit_name(name) or str(cell)[:4] == "ses-"]


def could_be_people(cells: pd.Series) -> bool:
    """Not a code for a group, such as a column 'patient' of 0 and 1."""
    distinct = {cell.casefold() for cell in cells.unique()}
    is_flag = distinct <= {"0", "1", "-1", "0.0", "1.0", "yes", "no", "y", "n", "true", "false"}
    return not is_flag and len(distinct) * MOST_SCANS_A_PERSON >= len(cells)


def people_in(cells: pd.DataFrame, id_column: str) -> list[str]:
    """Whose each row is, where the ids are those of scans or files and another column names the person."""
    if is_person_name(id_column):
        return []
    # qdec's tables for FreeSurfer's longitudinal stream name the person fsid-base.
    candidates = [name for name in cells if is_person_name(name) or name_key(name) in ("fsidbase", "recordid")]
    if re.match("scan|file|image|session|(no|nr|num|number)$", name_key(id_column)):
        candidates += [name for name in cells if name_key(name) in ("id", "studyid", "subjid")]
    for name in (name for name in candidates if name != id_column):
        people = cells[name].map(clean)
        named = people[people != ""]
        is_a_diagnosis = name_key(name) == "patient" and named.nunique() < 5 and not all(map(looks_like_an_id, named))
        if 2 * len(named) > len(people) and could_be_people(named) and not is_a_diagnosis:
            return list(people.where(people != "", cells[id_column].map(clean)))
    return []


def visits_in(cells: pd.DataFrame) -> list[str]:
    """From the first column of visits or dates that can be put in order, or else from the first."""
    columns = [[clean(cell).casefold() for cell in cells[name].tolist()] for name in visit_columns(cells)]
    return max(columns, key=lambda visits: all(visits) and UNORDERED not in map(visit_order, visits), default=[])
