"""The files and the report of a protocol benchmark."""

from collections.abc import Sequence
from pathlib import Path

from ..files import write_json, write_records
from ..report import charts
from ..report.page import Page
from .intervals import Record, grouped

FORMAT = 1
_AXES = ("hospitals", "values", "dropout", "latency_ms")


def save_bench(records: Sequence[Record], out: Path) -> Path:
    write_records(out / "bench.csv", records)
    write_json(out / "bench.json", {"format": FORMAT, "results": records})
    page = Page(out, "Secure-sum protocols")
    page.add(
        "text",
        "One sum each. CPU time covers all parties; bytes are for one hospital, without the transport's framing.",
    )
    finished = [record for record in records if "failed" not in record]
    for axis in _AXES:
        others = [other for other in _AXES if other != axis]
        for fixed, members in list(grouped(finished, others).items())[:1]:
            if len({member[axis] for member in members}) > 1 or (
                axis == "hospitals" and len(grouped(finished, _AXES)) == 1
            ):
                caption = f"By {axis}, at " + ", ".join(
                    f"{name} {value:g}" for name, value in zip(others, fixed, strict=True)
                )
                measures = ("cpu_seconds", "wall_seconds", "bytes_up", "round_trips")
                page.figure(axis, caption, charts.sweep, members, axis, ["protocol"], measures, True)
    page.table(records)
    return page.save()
