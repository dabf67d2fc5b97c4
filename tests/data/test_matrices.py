import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import io

from fedcbt_secure import read
from fedcbt_secure.errors import DataError

RAW = np.random.default_rng(0).normal(size=(3, 4, 4, 2)).round(3)
GRAPHS = (RAW + RAW.transpose(0, 2, 1, 3)) * (1 - np.eye(4))[..., None]
NAMES = ["a", "b", "c", "d"]

WRITERS = {
    "npy": lambda path, matrix: np.save(f"{path}.npy", matrix),
    "mat": lambda path, matrix: io.savemat(f"{path}.mat", {"sc": matrix, "threshold": 0.5}),
    "bare csv": lambda path, matrix: np.savetxt(f"{path}.csv", matrix, delimiter=","),
    "infinite diagonal": lambda path, matrix: np.savetxt(f"{path}.txt", matrix + np.diag([np.inf] * 4)),
    "pandas numbers": lambda path, matrix: pd.DataFrame(matrix).to_csv(f"{path}.csv"),
    "header only": lambda path, matrix: pd.DataFrame(matrix, columns=NAMES).to_csv(f"{path}.csv", index=False),
    "shuffled labels": lambda path, matrix: (
        pd.DataFrame(matrix, NAMES, NAMES).iloc[[2, 0, 1, 3], ::-1].to_csv(f"{path}.csv", sep=";", decimal=",")
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("layout", ["sub-{0}_{1}", "s{0}/{1}", "{0}_{1}"])
def test_a_file_for_each_subject_and_view(tmp_path, writer, layout):
    for subject, view in np.ndindex(3, 2):
        path = tmp_path / layout.format(subject, ("fc", "sc")[view])
        path.parent.mkdir(exist_ok=True)
        WRITERS[writer](path, GRAPHS[subject, ..., view])
    subjects = read(tmp_path).subjects
    assert subjects.views == ("fc", "sc")
    np.testing.assert_allclose(subjects.graphs(), GRAPHS, atol=1e-6)


def test_tensors_with_and_without_labels(tmp_path):
    np.savez(tmp_path / "named.npz", graphs=GRAPHS[:, ::-1, ::-1], regions=NAMES[::-1], subjects=list("xyz"))
    io.savemat(tmp_path / "stack.mat", {"all": GRAPHS[..., 0].transpose(1, 2, 0), "labels": np.array(NAMES, object)})
    named, stack = read(tmp_path / "named.npz").subjects, read(tmp_path / "stack.mat").subjects
    assert named.regions == stack.regions == tuple(NAMES) and named.ids == ("x", "y", "z")
    np.testing.assert_allclose(named.graphs(), GRAPHS, atol=1e-6)
    np.testing.assert_allclose(stack.graphs(), GRAPHS[..., :1], atol=1e-6)


@pytest.mark.parametrize(("rule", "expected"), [("mean", 2), ("max", 3), ("sum", 4), ("upper", 1), ("lower", 3)])
def test_asymmetry_needs_a_rule(tmp_path, rule, expected):
    np.save(tmp_path / "one.npy", [[0, 1], [3, 0]])
    with pytest.raises(DataError, match="--symmetrise"):
        read(tmp_path / "one.npy")
    assert read(tmp_path / "one.npy", symmetrise=rule).subjects.values.item() == expected


def test_repeated_ids_in_a_tensor_need_a_rule(tmp_path):
    np.savez(tmp_path / "all.npz", graphs=GRAPHS, subjects=list("xyx"))
    with pytest.raises(DataError, match="--repeated"):
        read(tmp_path / "all.npz")
    np.testing.assert_allclose(
        read(tmp_path / "all.npz", repeated="mean").subjects.graphs()[0], GRAPHS[::2].mean(axis=0), atol=1e-6
    )


@pytest.mark.parametrize("shape", [(200_000, 3, 3, 1), (2, 5000, 5000, 1), (2, 3, 3, 99), (90_000, 300, 300, 1)])
def test_limits_are_checked_before_any_value_is_read(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("graphs.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(DataError, match=r"are supported|the limit is"):
        read(tmp_path / "huge.npz")


@pytest.mark.parametrize("name", ["bad.npy", "bad.npz", "bad.mat", "bad.xlsx", "bad.csv"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" + bytes(range(256)), b"\x80\x04cos\nsystem\n." * 30])
def test_damaged_files_are_data_errors(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=name):
        read(tmp_path / name)
