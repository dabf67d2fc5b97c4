"""A hospital's harmonised subjects as a folder that `read` opens, and the pooled fit from which they can be made."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import safetensors.numpy

from ..analyses.combat import Harmoniser, Model
from ..core.admission import SCANNER
from ..core.batches import Batch, Group, Own
from ..core.parts import Panel
from ..core.settings import Settings
from ..core.study import Study
from ..data.arrays import write_graphs
from ..data.subjects import Subjects, pooled
from ..errors import SettingsError, StorageError
from ..files import write_atomically, write_csv, write_records
from ..learning.combat import Pooled
from ..text import slug

FIT = "pooled-fit.safetensors"
_MAGIC = b"fedcbt pooled fit, format 2"
_PEOPLE = "subjects.csv"


def require_harmonising(settings: Settings, folder: object, scanner_column: object) -> None:
    """Raise if an option is given that would have no effect."""
    for name, value in (("save_harmonised", folder), ("scanner_column", scanner_column)):
        if value is not None and not settings.harmonise:
            raise SettingsError(f"--{name.replace('_', '-')} ({name}) needs a study with --harmonise.")


def write_fit(folder: Path, harmoniser: Harmoniser) -> None:
    """What every party knows of harmonising, so that a table can be saved after the study, too."""
    arrays = {"scales": np.array(list(harmoniser.model.scales.values()), float).reshape(-1, 2)}
    arrays |= {f"panel {panel}": np.vstack(fit) for panel, fit in enumerate(harmoniser.pooled)}
    seal = np.frombuffer(_seal(harmoniser.model.study, arrays), np.uint8)
    write_atomically(folder / FIT, safetensors.numpy.save(arrays | {"seal": seal}, {"format_version": "2"}))


def read_fit(folder: Path, study: Study, groups: Sequence[Batch]) -> Harmoniser:
    try:
        arrays = safetensors.numpy.load((folder / FIT).read_bytes())
        is_whole = arrays.pop("seal").tobytes() == _seal(study, arrays)
    except (OSError, KeyError, safetensors.SafetensorError):
        is_whole = False
    if not is_whole:
        raise StorageError(f"{folder / FIT} is missing, damaged or another study's. Every hospital has a copy of it.")
    numbers = [name for name, each in study.variables.items() if not each.levels]
    model = Model(study, dict(zip(numbers, map(tuple, arrays["scales"]), strict=True)))
    fits = (arrays[f"panel {panel}"] for panel in range(len(study.panels)))
    return Harmoniser.at_hospital(model, [Pooled(fit[0], fit[1:-1], fit[-1]) for fit in fits], groups)


def harmonised_populations(harmoniser: Harmoniser, groups: Sequence[Group], own: Own) -> dict[int, Subjects]:
    """A hospital's subjects as it gave them, the holdout too, by their population's place in the study."""
    study, populations = harmoniser.model.study, {}
    for group, (panel, each) in product(groups, enumerate(study.panels)):
        held, rows = group.panels[panel], group.rows[:, panel]
        if len(held):
            batches = Batch(group, own, np.argsort(rows)[-len(held) :]).split(study.largest_network)
            values = np.concatenate([harmoniser.harmonised(batch, panel).values[:, group.views] for batch in batches])
            held = replace(held, values=values, morphological=not harmoniser.model.is_on_edges)
        populations[each.populations[group.index]] = held
    return populations


def save_harmonised(harmoniser: Harmoniser, groups: Sequence[Group], own: Own, folder: Path) -> None:
    """Populations that are neither groups nor hemispheres get a folder each."""
    study, populations = harmoniser.model.study, harmonised_populations(harmoniser, groups, own)
    if len({panel.hemisphere for panel in study.panels}) == len(study.panels):
        _write(study, study.panels, populations, folder)
        return
    for panel in study.panels:
        _write(study, [panel], populations, folder / slug(study.populations[panel.populations[0]].name))


def _write(study: Study, panels: Sequence[Panel], populations: Mapping[int, Subjects], folder: Path) -> None:
    people: dict[str, dict[str, object]] = {}
    for earlier in (*folder.glob("harmonised*.csv"), *folder.glob("harmonised*.npz")):
        earlier.unlink()
    for panel in panels:
        by_group = zip(study.groups, map(populations.__getitem__, panel.populations), strict=True)
        parts = {group: part for group, part in by_group if len(part)}
        subjects = pooled(_with_distinct_ids(parts))
        groups = [group for group, part in parts.items() for _ in part.ids]
        for row, (subject, group) in enumerate(zip(subjects.ids, groups, strict=True)):
            covariates = {name: cells[row] for name, cells in subjects.covariates.items() if name != SCANNER}
            people[subject] = covariates | {"participant_id": subject} | ({"group": group} if group else {})
        name = "-".join(filter(None, ("harmonised", slug(panel.hemisphere) if panel.hemisphere else "")))
        if subjects.morphological:
            write_csv(folder / f"{name}.csv", _rows(replace(subjects, atlas=study.atlas), panel.hemisphere))
        else:
            write_graphs(folder / f"{name}.npz", subjects, panel.hemisphere)
    if any(len(person) > 1 for person in people.values()):
        write_records(folder / _PEOPLE, [{"participant_id": subject} | person for subject, person in people.items()])
    else:
        (folder / _PEOPLE).unlink(missing_ok=True)


def _with_distinct_ids(parts: dict[str, Subjects]) -> list[Subjects]:
    """Unnamed subjects are numbered alike in each group."""
    if max(Counter(subject for part in parts.values() for subject in part.ids).values()) == 1:
        return list(parts.values())
    return [replace(part, ids=tuple(f"{group} {each}" for each in part.ids)) for group, part in parts.items()]


def _rows(subjects: Subjects, hemisphere: str) -> Iterator[Sequence[object]]:
    """A row for each value, since a wide table cannot tell every region's name from its view's."""
    labels = {"atlas": subjects.atlas} if subjects.atlas != "custom" else {}
    labels |= {"hemisphere": hemisphere} if hemisphere in ("lh", "rh") else {}
    yield "subject", *labels, "measure", "region", "value"
    names = product(subjects.ids, subjects.views, subjects.regions)
    for (subject, view, region), value in zip(names, subjects.values.ravel().tolist(), strict=True):
        yield subject, *labels.values(), view, region, None if np.isnan(value) else value


def _seal(study: Study, arrays: dict[str, np.ndarray]) -> bytes:
    parts = (f"{name}{array.shape}{array.dtype}".encode() + array.tobytes() for name, array in sorted(arrays.items()))
    return hashlib.sha256(b"".join([_MAGIC, study.digest, *parts])).digest()
