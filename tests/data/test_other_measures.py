"""Subcortical volumes, files that list one scan's regions, and columns that are no regions."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from nibabel import cifti2

from fedcbt_secure import read
from fedcbt_secure.data.atlases import SUBCORTICAL
from fedcbt_secure.data.plausible import check_plausible
from fedcbt_secure.errors import DataError

ASEG = [
    "Thalamus-Proper",
    "Caudate",
    "Putamen",
    "Pallidum",
    "Hippocampus",
    "Amygdala",
    "Accumbens-area",
    "Lateral-Ventricle",
]
ASEG = [f"{side}-{name}" for side in ("Left", "Right") for name in ASEG]
ENIGMA = [side + name for side in "LR" for name in ["thal", "caud", "put", "pal", "hippo", "amyg", "accumb", "LatVent"]]
VOLUMES = {"P1": range(1001, 1017), "P2": range(2001, 2017)}
CORTEX = "id,lh_cuneus_thickness,lh_insula_thickness\nP2,2,3\nP1,2,4\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def table(name, *header):
    rows = [[subject, *volumes, 1_500_000, 240_000, 30] for subject, volumes in VOLUMES.items()]
    write(name, "\n".join("\t".join(map(str, row)) for row in ([*header, "lhCortexVol", "lhSurfaceHoles"], *rows)))


def aseg_stats(folder="fs"):
    measure = "# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume, 1500000.000000, mm^3"
    for subject, volumes in VOLUMES.items():
        names = [name.removesuffix("-Proper" * (subject == "P2")) for name in ASEG]  # as FreeSurfer 7 has it
        rows = [f"  1  10  999  {volume}.0  {name}   85.1  9.9" for name, volume in zip(names, volumes, strict=True)]
        write(f"{folder}/{subject}/stats/aseg.stats", "\n".join([measure, *rows, ""]))


WRITERS = {
    "asegstats2table": lambda: table("aseg.txt", "Measure:volume", *ASEG, "EstimatedTotalIntraCranialVol"),
    "ENIGMA": lambda: table("LandRvolumes.csv", "SubjID", *ENIGMA, "ICV"),
    "with units": lambda: table("t.tsv", "id", *(f"{name}_Volume_mm3" for name in ASEG), "eTIV"),
    "aseg.stats": lambda: aseg_stats("."),
}


def check_outcomes(dataset):
    subjects = next(iter(dataset.populations(covariates="icv", outcomes="subcortical").values()))
    assert tuple(subjects.outcomes) == SUBCORTICAL and subjects.covariates == {"icv": ("1500000", "1500000")}
    np.testing.assert_array_equal(np.array([*subjects.outcomes.values()]).T, [VOLUMES[each] for each in subjects.ids])


@pytest.mark.parametrize("writer", WRITERS)
def test_subcortical_volumes_are_regions_alone_and_outcomes_beside_the_cortex(writer):
    WRITERS[writer]()
    for dataset in (read("."), read(".", views="volume")):
        right = dataset.hemispheres["rh"]
        assert (right.atlas, right.views, len(right.regions)) == ("aseg", ("volume",), 8)
        assert right.values[:, 0, right.regions.index("hippocampus")].tolist() == [1013, 2013]
        check_outcomes(dataset)
    write("cortex.csv", CORTEX)
    assert read(".").subjects.regions == ("cuneus", "insula") and read(".", atlas="aseg").ids == ["P1", "P2"]
    check_outcomes(read("."))


def test_a_subjects_dir_has_both():
    aseg_stats()
    for subject in VOLUMES:
        write(f"fs/{subject}/stats/lh.aparc.stats", "# ColHeaders StructName ThickAvg\ncuneus 2\ninsula 3\n")
    assert read("fs").subjects.views == ("thickness",)
    check_outcomes(read("fs"))
    check_outcomes(read("fs", atlas="aseg"))


def test_a_missing_outcome_costs_that_outcome_and_text_is_refused():
    write("t.csv", CORTEX)
    write("more.csv", "id,Lhippo,iq,note\nP1,0,0,tall\nP2,4000,999,1\n")
    (subjects,) = read(".", missing="999").populations(outcomes={"hippocampus": "lh_hippocampus", "iq": "iq"}).values()
    np.testing.assert_array_equal([*subjects.outcomes.values()], [[4000, np.nan], [np.nan, 0]])
    with pytest.raises(DataError, match="tall, which is no number"):
        read(".").populations(outcomes="note")


@pytest.mark.parametrize(
    "name",
    [
        "lhCortexVol",
        "lh_Cortex_volume",
        "Left-Cerebral-White-Matter",
        "lh_GM_volume",
        "lh_total_volume",
        "lhSurfaceHoles",
        "lh_euler",
        "lh_holes_volume",
        "lh_cuneus_qc",
        "lh_QC_score",
        "lh_unknown_part1_volume",
        "lh_corpuscallosum_part2_volume",
        "lh_???_volume",
        "lh_Background+FreeSurfer_Defined_Medial_Wall_volume",
        "lh_Medial_wall_3_volume",
        "lh_MeanVolume_volume",
    ],
)
@pytest.mark.parametrize("options", [{}, {"columns": "{hemisphere}_{region}_volume"}])
def test_what_is_no_region_stays_a_phenotype(name, options):
    write("volume.csv", f"id,lh_p1_volume,lh_p2_volume,{name}\nP1,1,2,3\n")
    dataset = read(".", **options)
    assert (dataset.subjects.regions, dataset.subjects.views) == (("p1", "p2"), ("volume",))
    assert dataset.column(name) == {"P1": "3"}


@pytest.mark.parametrize(
    ("header", "regions"),
    [
        ("Lhippo,Lput,Rhippo,Rput", ("hippocampus", "putamen")),
        ("lheschl,lrolandic,rheschl,rrolandic", ("heschl", "rolandic")),
        ("lhcuneus,lhinsula,rhcuneus,rhinsula", ("cuneus", "insula")),
    ],
)
def test_a_glued_side_takes_no_letter_of_the_region(header, regions):
    write("t.csv", f"id,{header}\nP1,1,2,3,4\n")
    dataset = read(".", columns="{hemisphere}{region}", views="volume")
    assert [each.regions for each in dataset.hemispheres.values()] == [regions, regions]


def parcels(names):
    models = [cifti2.BrainModelAxis.from_surface([place], 99, "CortexLeft") for place in range(len(names))]
    return cifti2.ParcelsAxis.from_brain_models(list(zip(names, models, strict=True)))


def cat12(subject, values):
    names = "".join(f"<item>{name}</item>" for name in ("lcuneus", "linsula", "rcuneus", "rinsula", "lunknown"))
    data = f"<data><thickness>[{';'.join(map(str, values))};NaN]</thickness></data>"
    write(f"label/catROIs_{subject}_T1w.xml", f"<S><aparc_DK40><names>{names}</names>{data}</aparc_DK40></S>")
    write(f"report/cat_{subject}_T1w.xml", "<S/>")


def pscalar(subject, values):
    axes = cifti2.ScalarAxis(["100307_Thickness"]), parcels(["L_V1_ROI", "L_V2_ROI", "R_V1_ROI", "R_V2_ROI"])
    nibabel.save(nibabel.Cifti2Image(np.array([values], float), axes), f"{subject}_thickness.pscalar.nii")


def civet(subject, values):
    for side, own in (("left", values[:2]), ("right", values[2:])):
        text = f"# Label   ROI value\n   2   {own[0]}\n  17   {own[1]}\n Total  3.01\n"
        write(f"{subject}/surfaces/my_study_{subject}_lobe_thickness_tlaplace_30mm_{side}.dat", text)


def dti(subject, values):
    rows = zip(("ACR-L", "CST-L", "ACR-R", "CST-R", "GCC", "AverageFA"), (*values, 0.7, 0.4), strict=True)
    write(f"{subject}_ROIout_avg.csv", "Tract,Average,nVoxels\n" + "".join(f"{a},{b},100\n" for a, b in rows))


@pytest.mark.parametrize("writer", [cat12, pscalar, civet, dti])
def test_a_file_for_each_scan(writer):
    values = {"sub-07": [2.1, 2.2, 2.3, 2.4], "sub-12": [3.1, 3.2, 3.3, 3.4]}
    for subject, own in values.items():
        writer(subject, own)
    subjects = read(".", hemisphere="whole", **{"views": "fa"} if writer is dti else {}).subjects
    assert (subjects.ids, subjects.views) == (tuple(values), ("fa",) if writer is dti else ("thickness",))
    np.testing.assert_allclose(subjects.values[:, 0], list(values.values()), rtol=1e-6)


def test_tracts_need_their_measure_and_those_of_no_side_are_phenotypes():
    dti("P1", [1, 2, 3, 4])
    with pytest.raises(DataError, match="--views fa"):
        read(".")
    assert read(".", views="fa").column("GCC_fa") == {"P1": "0.7"}


def test_a_list_of_tracts_may_have_any_name():
    for subject in ("P101", "P102"):
        dti(subject, [1, 2, 3, 4])
        Path(f"{subject}_ROIout_avg.csv").rename(f"{subject}.csv")
    assert read(".", views="fa").ids == ["P101", "P102"]


@pytest.mark.parametrize("cell", ["4,102.5", "4.102,5", "4 102,5", "4102.5", "4,102"])
def test_a_volume_with_a_thousands_separator_is_read_or_refused(cell):
    write("t.csv", CORTEX)
    write("more.csv", f"id;Lhippo\nP1;{cell}\nP2;{cell}\n")
    (subjects,) = read(".").populations(outcomes="lh_hippocampus").values()
    if cell.endswith("5"):
        assert subjects.outcomes["lh_hippocampus"].tolist() == [4102.5, 4102.5]
    else:
        with pytest.raises(DataError, match=r"'lh_hippocampus' has a typical value of 4\.1,"):
            check_plausible(subjects)


def test_parcel_time_series_give_correlations_when_asked():
    series = np.random.default_rng(0).normal(size=(30, 3))
    axes = cifti2.SeriesAxis(0, 1, 30), parcels(["a", "b", "c"])
    nibabel.save(nibabel.Cifti2Image(series, axes), "sub-01_bold.ptseries.nii")
    with pytest.raises(DataError, match="--axes time,region"):
        read(".")
    subjects = read(".", axes="time,region").subjects
    assert subjects.regions == ("a", "b", "c")
    np.testing.assert_allclose(subjects.graphs()[0, ..., 0], np.corrcoef(series.T) - np.eye(3), atol=1e-6)


@pytest.mark.parametrize("name", ["catROIs_a.xml", "a.pscalar.nii", "a_ROIout.csv", "a_lobe_thickness.dat"])
def test_a_damaged_file_of_one_scan_is_named(name):
    write(name, "<S><a")
    with pytest.raises(DataError, match=name):
        read(".")
