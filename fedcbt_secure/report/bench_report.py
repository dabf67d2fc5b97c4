"""The files and the report of a protocol benchmark."""

from collections.abc import Sequence
from pathlib import Path

from ..files import write_json, write_records
from ..lab.intervals import Record, grouped
from ..results.publishing import NO_SUBJECTS
from . import charts
from .page import Page

FORMAT = 2
_AXES = ("hospitals", "values", "dropout", "latency_ms", "bandwidth_mbit")
_COSTS = ("cpu_seconds", "wall_seconds", "bytes_up", "round_trips")
_SET_UP = ("neighbours", "setup_cpu_seconds", "hybrid_cpu_seconds", "hybrid_bytes")
_VERIFICATION = ("tag_cpu_seconds", "check_cpu_seconds", "tag_bytes_up", "check_bytes_down")


def save_bench(records: Sequence[Record], out: Path) -> Path:
    write_records(out / "bench.csv", records)
    write_json(out / "bench.json", {"format": FORMAT, "results": records})
    page = Page(out, "Secure-sum protocols", NO_SUBJECTS)
    page.add(
        "text",
        "One sum each. CPU time covers all parties; bytes are for one hospital, without the transport's framing. "
        "Wall time is with all parties side by side. A bandwidth of 0 is no limit.",
    )
    finished = [record for record in records if "failed" not in record]
    varied = [axis for axis in _AXES if len(grouped(finished, [axis])) > 1] or _AXES[:1]
    for axis in varied if finished else ():
        others = [other for other in _AXES if other != axis]
        fixed, members = max(grouped(finished, others).items(), key=lambda group: len(group[1]))
        caption = f"By {axis}, at " + ", ".join(f"{name} {value:g}" for name, value in zip(others, fixed, strict=True))
        page.figure(axis, caption, charts.sweep, members, axis, ["protocol"], _COSTS, True)
    page.table(finished, ("protocol", *_AXES, *_COSTS, "max_error"))
    page.add("heading", "Set-up, hybrid keys and verification")
    page.add(
        "text",
        "Set-up is paid once, by all parties, and includes the hybrid keys. Verification comes on top of each sum, "
        "and is shown for one hospital.",
    )
    page.table(finished, ("protocol", *_AXES, *_SET_UP, *_VERIFICATION))
    if failed := [record for record in records if "failed" in record]:
        page.add("heading", "Sums that did not open")
        page.table(failed, ("protocol", *_AXES, "failed"))
    return page.save()
