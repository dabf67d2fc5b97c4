"""Which files are read, by their suffix, and the way out for those that are not."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import DataError, FedCBTError

TEXT = (".csv", ".tsv", ".txt", ".table", ".tab", ".dat", ".1d", ".stats")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ARRAYS = (".npy", ".npz", ".mat", ".pconn.nii", ".ptseries.nii", ".shape.gii", ".func.gii", ".gii")
READ = (*(f"{suffix}.gz" for suffix in TEXT), *TEXT, *WORKBOOKS, *ARRAYS, ".pscalar.nii")

_UNREAD = {
    "sav zsav por": "an SPSS file; save it as .csv or .xlsx in SPSS",
    "dta": "a Stata file; write it with 'export delimited'",
    "sas7bdat xpt": "a SAS file; write it as .csv with PROC EXPORT",
    "rds rda rdata": "an R file; write it with write.csv",
    "pkl pickle pt pth joblib gpickle": "a pickle, which is never loaded; save the arrays with numpy.savez",
    "parquet feather arrow": "an Arrow or Parquet table; write it with pandas' to_csv",
    "h5 hdf5 nc": "an HDF5 file; save the arrays with numpy.savez",
    "graphml gml gexf": "a GraphML, GML or GEXF graph; write networkx.to_pandas_adjacency(graph) with to_csv",
    "netcc grid": "one of AFNI's stacks of matrices; save each matrix in it as a text file",
    "numbers": "an Apple Numbers file; export it as .xlsx",
    "zip tar tar.gz tgz 7z rar bz2 xz": "an archive; unpack it",
    "xml": "XML, of which only CAT12's catROIs_*.xml is read; CAT12's ROI tools export the rest as .csv",
    "nii nii.gz mgz mgh": "an image or a dense CIFTI file; parcellate it into regional values or a matrix",
    "gz": "gzipped, which only text may be; unpack it",
}
_WAYS_OUT = {f".{suffix}": way for suffixes, way in _UNREAD.items() for suffix in suffixes.split()}


def suffix_of(path: Path) -> str:
    """The suffix in lower case, with both parts of a double one that we know."""
    parts = path.name.lower().split(".")
    double = ".".join(["", *parts[1:][-2:]])
    return double if double in READ or double in _WAYS_OUT else f".{parts[-1]}" * (len(parts) > 1)


def without_suffix(path: Path) -> str:
    """The whole path, with forward slashes."""
    text = path.absolute().as_posix()
    return text[: len(text) - len(suffix_of(path))]


def way_out(path: Path) -> str | None:
    """What a file of a known format that is not read is, and what to do about it."""
    return _WAYS_OUT.get(suffix_of(path))


@contextmanager
def damage_reported(path: Path, mend: str) -> Iterator[None]:
    """On damaged bytes, libraries raise every kind of error, and Rust's panics are not even `Exception`s."""
    try:
        yield
    except (FedCBTError, KeyboardInterrupt, SystemExit, FileNotFoundError, PermissionError):
        raise
    except BaseException:
        raise DataError(f"{path} is damaged, or is not what its suffix says. {mend}") from None
