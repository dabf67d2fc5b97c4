import nibabel
import numpy as np
import pytest

from fedcbt_secure import read
from fedcbt_secure.data.atlases import ATLASES
from fedcbt_secure.errors import DataError


def write_stats(subject, annotation="aparc", atlas="desikan", thickness=2.5, version="7.4.1"):
    (subject / "stats").mkdir(parents=True, exist_ok=True)
    header = f"# mrisurf.c-cvs_version {version}\n# hemi lh\n# AnnotationFile ../label/lh.{annotation}.annot\n"
    rows = "".join(f"{region} 9 {100 + place} {thickness}\n" for place, region in enumerate(ATLASES[atlas]))
    path = subject / "stats" / f"lh.{annotation}.stats"
    path.write_text(f"{header}# ColHeaders StructName NumVert SurfArea ThickAvg\n{rows}unknown 1 1 1\n")
    return path


def test_unfinished_subjects_are_named_and_left_out(tmp_path):
    for name in ("done", "cut", "short", "fsaverage"):
        write_stats(tmp_path / name)
    (tmp_path / "begun" / "mri").mkdir(parents=True)
    for name, keep in (("cut", -18), ("short", -33)):
        path = tmp_path / name / "stats" / "lh.aparc.stats"
        path.write_text(path.read_text()[:keep])
    dataset = read(tmp_path)
    assert (dataset.subjects.ids, dataset.subjects.views) == (("done", "short"), ("thickness", "area"))
    assert dataset.findings.missing_cells == {"short": 2} and np.isnan(dataset.subjects.values[1, :, -1]).all()
    assert dataset.subjects.values[0, 1].tolist() == list(range(100, 134)) and dataset.findings.freesurfer_versions == {
        "7.4.1"
    }
    assert sorted(name.split()[0] for names in dataset.findings.left_out.values() for name in names) == [
        "begun",
        "cut",
    ]


def test_atlases_are_chosen_and_never_mixed(tmp_path):
    write_stats(tmp_path / "fast" / "one", "aparc.DKTatlas.mapped", "dkt")
    assert read(tmp_path / "fast").subjects.atlas == "dkt"
    write_stats(tmp_path / "free" / "one")
    write_stats(tmp_path / "free" / "one", "aparc.DKTatlas", "dkt", thickness=3)
    assert read(tmp_path / "free").subjects.values[0, 0, 0] == 2.5
    assert read(tmp_path / "free", atlas="dkt").subjects.values[0, 0, 0] == 3
    with pytest.raises(DataError, match="nothing in the atlas"):
        read(tmp_path / "free", atlas="destrieux")


def test_overlays_are_averaged_over_each_region(tmp_path):
    names = ["unknown", *ATLASES["desikan"]]
    labels, vertices = np.arange(350) % 35, np.random.default_rng(0).normal(size=350).astype(np.float32)
    labels[:3] = -1
    for subject in (tmp_path / "one", tmp_path / "two"):
        write_stats(subject)
        (subject / "label").mkdir()
        (subject / "surf").mkdir()
        colours = np.column_stack([np.arange(1, 36)] * 3 + [np.zeros(35, int)])
        nibabel.freesurfer.write_annot(subject / "label" / "lh.aparc.annot", labels, colours, names)
        nibabel.freesurfer.write_morph_data(subject / "surf" / "lh.sulc", vertices)
    nibabel.save(
        nibabel.MGHImage(2 * vertices[:, None, None], np.eye(4)), tmp_path / "one" / "surf" / "lh.white.K1.mgz"
    )
    dataset = read(tmp_path, overlays=["sulc", "white.K1.mgz"], views=["sulc", "white.K1"])
    expected = np.array([vertices[labels == label].mean() for label in range(1, 35)])
    np.testing.assert_allclose(dataset.subjects.values, [[expected, 2 * expected]], atol=1e-6)
    assert list(dataset.findings.left_out.values()) == [["two"]]
