"""Benchmark secure-sum protocols side by side."""

import argparse
import json
import sys
from itertools import product
from typing import TYPE_CHECKING

from ..errors import FedCBTError, ProtocolError
from ..text import listing, printable
from . import options as shared
from .console import say, show_table

if TYPE_CHECKING:
    from ..lab.bench import Case

_BUILT_IN = ("plain", "pairwise", "double-mask", "sparse-mask")
_SUM = (
    "protocol hospitals values dropout latency_ms bandwidth_mbit cpu_seconds hospital_cpu_seconds "
    "coordinator_cpu_seconds wall_seconds bytes_up round_trips max_error"
)
_BESIDES = (
    "protocol hospitals values dropout neighbours setup_cpu_seconds hybrid_cpu_seconds hybrid_bytes "
    "tag_cpu_seconds check_cpu_seconds tag_bytes_up check_bytes_down"
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--protocol", nargs="+", metavar="P", help="names, or MODULE:CLASS (all that suit the number of hospitals)")
    add("--hospitals", type=int, nargs="+", default=[3, 10, 20], metavar="N", help="(3 10 20)")
    add("--values", type=int, nargs="+", default=[8000], metavar="D", help="vector lengths (8000)")
    for flag, metavar, meaning in (
        ("--dropout", "RATE", "shares of hospitals that vanish (0)"),
        ("--latency", "MS", "the time of a round trip (0)"),
        ("--bandwidth", "MBIT", "of each hospital's link, in Mbit/s (0: no limit)"),
    ):
        add(flag, type=float, nargs="+", default=[0.0], metavar=metavar, help=meaning)
    add("--sockets", action="store_true", help="go through ZeroMQ and CURVE on loopback")
    add("--check", action="store_true", help="run the conformance tests first")
    add("--json", action="store_true", help="print JSON: an object for one case, a list for several")
    shared.add_output(parser, required=False)


def run(options: argparse.Namespace) -> None:
    from ..files import claim_folder
    from ..lab.bench import measure
    from ..secagg import check_protocol, protocol_named

    cases = _cases(options)
    if options.out:
        claim_folder(options.out, options.overwrite)
    if options.check:
        for name in dict.fromkeys(case.protocol for case in cases):
            try:
                check_protocol(protocol_named(name))
            except ProtocolError as fault:
                raise FedCBTError(f"{printable(name)} fails the check. {fault}") from None
    measurements = [measure(case) for case in cases]
    rows, failures = [each.row() for each in measurements], [each.failed for each in measurements if each.failed]
    if options.json:
        print(json.dumps(rows if len(rows) > 1 else rows[0]))
    else:
        say("One sum:")
        show_table(rows, [*_SUM.split(), "failed"] if failures else _SUM.split())
        print()
        say("Set-up, with the part due to hybrid keys, and what verification adds to a sum at one hospital:")
        show_table(rows, _BESIDES.split())
    if options.out:
        from ..report.bench_report import save_bench

        report = save_bench(rows, options.out)
        if not options.json:
            say(f"Report: {report}")
    if len(failures) == len(rows):
        raise FedCBTError(f"No sum opened. {failures[0]} Lower --dropout.")


def _cases(options: argparse.Namespace) -> list["Case"]:
    from ..lab.bench import Case, is_within_reach

    cases = []
    for hospitals in options.hospitals:
        suited = [name for name in _BUILT_IN if is_within_reach(name, hospitals)]
        grid = product(
            options.values, options.dropout, options.latency, options.bandwidth, options.protocol or suited or _BUILT_IN
        )
        cases += [
            Case(name, hospitals, values, rate, delay, options.sockets, mbit)
            for values, rate, delay, mbit, name in grid
        ]
        if not options.protocol and (left_out := [name for name in _BUILT_IN if name not in suited]):
            print(f"Left out at {hospitals:,} hospitals, for too many pairs: {listing(left_out)}.", file=sys.stderr)
    return cases
