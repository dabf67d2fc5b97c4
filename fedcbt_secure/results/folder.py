"""A study's output folder. Each summary holds the checksums of its folder's arrays, and its own."""

import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import safetensors.numpy

from ..errors import StorageError
from ..files import array_bytes, converted, csv_bytes, read_json, write_atomically, write_checked_json
from ..text import listing, slug, slugs
from .norms import NORMS, Norms
from .predictor import INPUTS, WEIGHTS, TrainedPredictor
from .records import PopulationResult, StudyResult
from .stored_cautions import study_cautions
from .summary import FORMAT, IndexSummary, PopulationSummary, StudySummary
from .tables import read_table, table_bytes

SUMMARY = "summary.json"
CONTRAST, PARTICIPANTS, _VIEW_MEANS = "contrast.csv", "participants.csv", "view_means.npy"
OWN_PAGE, SITES_PAGE = "this-hospital.html", "hospitals.html"
_TEMPLATES = ("template.npy", "template.csv", "direct.npy")
_FIGURES = "template templates views cortex circle learning schedule predictor contrast* outcomes* forest* norms*"
# As patterns. The summary is removed first, so that no half of a result passes for a whole one.
_WRITTEN = (
    *(SUMMARY, "report.html", OWN_PAGE, SITES_PAGE, *_TEMPLATES, _VIEW_MEANS, CONTRAST, PARTICIPANTS, NORMS),
    *("model.safetensors", "predictor*.safetensors", "findings-*.npy"),
    *(f"figures/{name}.{kind}" for name in _FIGURES.split() for kind in ("svg", "png")),
)


@dataclass(frozen=True, eq=False)
class Saved:
    """One population's result, read back."""

    template: np.ndarray
    direct: np.ndarray
    summary: PopulationSummary
    findings: dict[str, np.ndarray] = field(default_factory=dict)
    view_means: np.ndarray | None = None


def write_result(result: StudyResult, folder: Path) -> None:
    """One population goes into the folder itself, and several into a subfolder each. A summary is written last."""
    _clear(folder)
    tables = _tables(result) | (result.predictor.files() if result.predictor else {})
    if len(result.populations) == 1:
        _write_population(result.only, folder, tables)
        return
    for name, subfolder in slugs(result.populations).items():
        _write_population(result[name], folder / subfolder, {})
    records = [population.record for population in result.populations.values()]
    shared = {name: getattr(records[0], name) for name in StudySummary.__struct_fields__}
    shared["cautions"] = study_cautions(records)
    shared["checksums"] = _write_files(tables, folder)
    write_checked_json(folder / SUMMARY, IndexSummary(**shared, populations=tuple(result.populations)))


def read_summary(folder: Path) -> IndexSummary | PopulationSummary:
    content = read_json(folder / SUMMARY, FORMAT)
    if "populations" in content:
        return converted(folder / SUMMARY, content, IndexSummary)
    return converted(folder / SUMMARY, content, PopulationSummary)


def population_folders(folder: Path) -> dict[str, Path]:
    """The subfolders of a study of several populations; empty for a study of one."""
    summary = read_summary(folder)
    names = summary.populations if isinstance(summary, IndexSummary) else ()
    return {name: folder / subfolder for name, subfolder in slugs(names).items()}


def result_folders(folder: Path) -> list[Path]:
    """Each population's, however many the study has."""
    return list(population_folders(folder).values()) or [folder]


def is_result_file(path: Path) -> bool:
    return path.name in _TEMPLATES and path.with_name(SUMMARY).exists()


def read_result(path: Path) -> Saved:
    """From a population's folder, or from one of the templates in it."""
    if path.is_file() and not is_result_file(path):
        raise StorageError(f"{path} is not a study's template. Give the folder that the study wrote.")
    folder = path.parent if path.is_file() else path
    summary = read_summary(folder)
    if isinstance(summary, IndexSummary):
        raise StorageError(
            f"{folder} holds several templates. Name one of its subfolders: "
            f"{listing(population_folders(folder).values())}."
        )
    template, direct = (_read_array(folder / name, summary) for name in ("template.npy", "direct.npy"))
    if not all(each.shape == (len(summary.regions),) * 2 and _is_network(each) for each in (template, direct)):
        raise StorageError(f"The templates in {folder} do not fit its summary. Restore the folder from a copy.")
    findings = {name: _read_array(folder / _file_of(name), summary) for name in summary.findings_from}
    means = _read_array(folder / _VIEW_MEANS, summary) if summary.view_means_from else None
    return Saved(direct if path.name == "direct.npy" else template, direct, summary, findings, means)


def read_contrasts(folder: Path) -> pd.DataFrame | None:
    """contrast.csv, from the top of an output folder. None if the study had no contrast."""
    content = _vouched_for(folder / CONTRAST)
    return None if content is None else read_table(content)


def read_norms(folder: Path) -> Norms | None:
    """From the top of an output folder. None if the study learnt none."""
    content = _vouched_for(folder / NORMS)
    return None if content is None else Norms.from_bytes(content, folder / NORMS)


def _vouched_for(path: Path) -> bytes | None:
    """None if the summary beside it lists no such file."""
    checksum = read_summary(path.parent).checksums.get(path.name)
    if checksum is None:
        return None
    if not path.is_file() or checksum != hashlib.sha256(content := path.read_bytes()).hexdigest():
        raise StorageError(f"{path} is missing, or was changed after the study. Restore it from a copy.")
    return content


def read_predictor(folder: Path) -> TrainedPredictor | None:
    """From the top of an output folder. None if the study trained none."""
    record = read_result(result_folders(folder)[0]).summary
    weights, inputs = _vouched_for(folder / WEIGHTS), _vouched_for(folder / INPUTS)
    if record.predictor and not (weights and inputs):
        raise StorageError(f"{folder} is one template of a study. Give the study's whole folder, with its predictor.")
    return TrainedPredictor.from_bytes(record, weights, inputs) if weights and inputs else None


def require_result_of(fingerprint: str, folder: Path) -> None:
    """Raise unless the folder holds that study's result, whole."""
    for each in result_folders(folder):
        if read_result(each).summary.fingerprint != fingerprint:
            raise StorageError(f"{folder} now holds another study's result. Restore this one's, or choose a new --out.")


def _is_network(matrix: np.ndarray) -> bool:
    """Format 1 has no checksums, but a flipped bit breaks the symmetry."""
    return bool(np.isfinite(matrix).all() and np.array_equal(matrix, matrix.T) and not matrix.diagonal().any())


def _read_array(path: Path, summary: PopulationSummary) -> np.ndarray:
    if not path.is_file():
        raise StorageError(f"{path.parent} is not the whole result of a study. Give a folder that holds {path.name}.")
    content = path.read_bytes()
    if summary.format == 1 or summary.checksums.get(path.name) == hashlib.sha256(content).hexdigest():
        with suppress(Exception):  # NumPy's header parser raises many kinds
            return np.load(io.BytesIO(content), allow_pickle=False).astype(np.float64, casting="safe")
    raise StorageError(f"{path} is damaged, or was changed after the study. Restore it from a copy.")


def _file_of(finding: str) -> str:
    return f"findings-{slug(finding)}.npy"


def _tables(result: StudyResult) -> dict[str, bytes]:
    tables = {} if result.contrast is None else {CONTRAST: table_bytes(result.contrast)}
    tables |= {NORMS: result.norms.to_bytes()} if result.norms else {}
    if groups := next(iter(result.populations.values())).record.participants:
        # As objects, or a column of counts with an empty cell would get decimals.
        tables[PARTICIPANTS] = table_bytes(pd.DataFrame([each.row for each in groups], dtype=object))
    return tables


def _write_files(files: dict[str, bytes], folder: Path) -> dict[str, str]:
    """Returns their checksums."""
    for name, content in files.items():
        write_atomically(folder / name, content)
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _write_population(population: PopulationResult, folder: Path, tables: dict[str, bytes]) -> None:
    rows = ([region, *row] for region, row in zip(population.regions, population.template.tolist(), strict=True))
    files = {
        "template.npy": array_bytes(population.template),
        "direct.npy": array_bytes(population.direct),
        "template.csv": csv_bytes([["region", *population.regions], *rows]),
    } | {_file_of(name): array_bytes(values) for name, values in population.findings.items()}
    if population.model is not None:
        files["model.safetensors"] = safetensors.numpy.save(population.model, {"format_version": "1"})
    if population.view_means is not None:
        files[_VIEW_MEANS] = array_bytes(population.view_means)
    checksums = _write_files(files | tables, folder)
    write_checked_json(folder / SUMMARY, msgspec.structs.replace(population.record, checksums=checksums))


def _clear(folder: Path) -> None:
    """Remove an earlier result's own files, so that none of them passes for a part of the new one."""
    try:
        earlier = list(population_folders(folder).values())
    except StorageError:
        earlier = []
    for place in (*earlier, folder):
        for path in [path for pattern in _WRITTEN for path in place.glob(pattern)]:
            path.unlink(missing_ok=True)
