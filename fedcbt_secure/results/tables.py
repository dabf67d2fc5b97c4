"""A result's tables as CSV."""

import io

import pandas as pd

from ..files import csv_bytes

_TEXT = ("hemisphere", "kind", "view", "region", "other_region", "contrast")


def table_bytes(table: pd.DataFrame) -> bytes:
    return csv_bytes([table.columns, *table.astype(object).where(table.notna(), None).to_numpy().tolist()])


def read_table(content: bytes) -> pd.DataFrame:
    """contrast.csv. Names come back as text, without the mark that keeps a spreadsheet from running them."""
    numbers = {name: [""] for name in pd.read_csv(io.BytesIO(content), nrows=0) if name not in _TEXT}
    table = pd.read_csv(io.BytesIO(content), dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values=numbers)
    return table.replace(dict.fromkeys(_TEXT, r"^'(?=\s*[=+\-@])"), "", regex=True)
