"""Curves and bars."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from ..results.summary import Round
from .brain_figures import shortened

Records = Sequence[Mapping[str, Any]]

_PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")


def _panels(count: int, width: float = 4.2, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = -(-count // columns)
    figure = Figure((max(6.5, width * columns), height * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _distinct(records: Records, column: str) -> list[Any]:
    return list(dict.fromkeys(record[column] for record in records))


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _log_axis(axis: Any) -> None:
    """Plain tick labels: the default ones are formulas, and formulas are switched off."""
    axis.set_major_formatter(_PLAIN_NUMBERS)
    axis.set_minor_formatter(NullFormatter())


def learning_curve(history: Sequence[Round], round_kept: int) -> Figure:
    figure = Figure((7.5, 3.0))
    axes = figure.add_axes((0.1, 0.16, 0.87, 0.8), xlabel="rounds trained", ylabel="validation FD")
    axes.plot([entry.round - 1 for entry in history], np.array([entry.validation_fd for entry in history]))
    axes.axvline(round_kept, color="#d55e00", linestyle=":", label="weights kept")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper center")
    return figure


def schedule(history: Sequence[Round], hospitals: Sequence[str]) -> Figure:
    """Temporal weights by hospital and round, with a dot where the hospital trained. Shows the first 60 rounds."""
    shown, every = history[:60], -(-len(hospitals) // 48)
    height = 0.7 + max(1.2, 0.17 * len(hospitals) / every)
    figure = Figure((8.5, height))
    axes = figure.add_axes((0.21, 0.55 / height, 0.66, 1 - 0.7 / height), xlabel="round")
    extent = (0.5, len(shown) + 0.5, len(hospitals) - 0.5, -0.5)
    weights = np.transpose([entry.weights for entry in shown])
    image = axes.imshow(
        weights, "Blues", aspect="auto", extent=extent, vmin=0, vmax=1.3 * weights.max(), interpolation="none"
    )
    dots = [(entry.round, place) for entry in shown for place in entry.trained]
    axes.scatter([dot[0] for dot in dots], [dot[1] for dot in dots], s=7 / every, color="black", linewidths=0)
    axes.set_yticks(range(0, len(hospitals), every), [shortened(name, 20) for name in hospitals[::every]], size=8)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, cax=figure.add_axes((0.885, 0.55 / height, 0.018, 1 - 0.7 / height)), label="weight")
    return figure


def forests(
    panels: Mapping[str, Sequence[tuple[str, float, float, float]]], label: str, plain: int | None = None
) -> Figure:
    """Estimates with their intervals, as (name, value, low, high). Those after the first `plain` are set apart."""
    rows = max(map(len, panels.values()))
    height, step = 0.2 * rows + 1.05, 7 / max(len(panels), 1.5)
    margin = 0.3 + 0.072 * max(len(shortened(line[0], 36)) for lines in panels.values() for line in lines)
    width = margin + step * len(panels)
    figure = Figure((width, height))
    for place, (title, lines) in enumerate(panels.items()):
        axes = figure.add_axes(((margin + place * step) / width, 0.5 / height, (step - 0.15) / width, 1 - 1 / height))
        names, values, lows, highs = zip(*lines, strict=True)
        colours = ["C0" if plain is None or row < plain else "C1" for row in range(len(lines))]
        axes.axvline(0, color="0.6", linewidth=0.8)
        axes.hlines(range(len(lines)), lows, highs, colours, linewidth=1.2)
        axes.scatter(values, range(len(lines)), s=16, c=colours, marker="s")
        axes.set(xlabel=label, ylim=(len(lines) - 0.4, -0.6), yticks=[])
        axes.set_title(textwrap.fill(shortened(title, 70), round(13 * step)), size=9)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        for row, name in enumerate(names if place == 0 else ()):  # ticks are several times slower to draw
            axes.text(-0.02, row, shortened(name, 36), transform=axes.get_yaxis_transform(), ha="right", va="center")
    return figure


def hospital_bars(records: Records) -> Figure:
    """Mean FD over folds, by hospital and strategy; a panel for each population."""
    populations, strategies, hospitals = (_distinct(records, name) for name in ("population", "strategy", "hospital"))
    figure, panels = _panels(len(populations), width=max(4.2, min(9, 0.5 * len(hospitals))))
    width = 0.8 / len(strategies)
    folds: dict[tuple[str, str, str], list[float]] = {}
    for record in records:
        folds.setdefault((record["population"], record["strategy"], record["hospital"]), []).append(record["fd"])
    for axes, population in zip(panels, populations, strict=True):
        means = np.array(
            [[np.mean(folds[population, strategy, name]) for name in hospitals] for strategy in strategies]
        )
        for place, strategy in enumerate(strategies):
            axes.bar(np.arange(len(hospitals)) + (place + 0.5) * width - 0.4, means[place], width, label=strategy)
        names, limits = [shortened(name, 14) for name in hospitals], (0.95 * means.min(), 1.01 * means.max())
        axes.set_xticks(range(len(hospitals)), names, rotation=90 * (len(hospitals) > 4))
        axes.set(title=shortened(population), ylabel="FD on test subjects", ylim=limits)
    _legend(figure, panels[0])
    return figure


def roc_curves(curves: Mapping[str, Sequence[Sequence[float]]], epsilon: float, delta: float) -> Figure:
    figure, (axes,) = _panels(1, height=4.6)
    # Names read "target, variant". There are more curves than colours, so a target's share one.
    targets, variants = (list(dict.fromkeys(name.partition(",")[part] for name in curves)) for part in (0, 2))
    for name, (false_positives, true_positives) in curves.items():
        target, _, variant = name.partition(",")
        style = "-." if variants.index(variant) else "-"
        axes.plot(false_positives, true_positives, style, color=f"C{targets.index(target)}", label=name)
    rates = np.logspace(-3, 0, 100)
    bound = np.minimum(1, np.exp(min(epsilon, 50)) * rates + delta)
    axes.plot(rates, bound, "k--", label=f"bound at epsilon {epsilon:.3g}")
    axes.plot(rates, rates, ":", color="grey", label="guessing")
    axes.set(xscale="log", yscale="log", xlim=(1e-3, 1), ylim=(1e-3, 1.1))
    axes.set(xlabel="false-positive rate", ylabel="true-positive rate")
    _log_axis(axes.xaxis)
    _log_axis(axes.yaxis)
    _legend(figure, axes)
    return figure


def sweep(records: Records, x: str, series: Sequence[str], measures: Sequence[str], log_y: bool = False) -> Figure:
    """A panel for each measure against `x`, with a line for each combination of `series`.

    A column MEASURE_ci, where there is one, gives the error bars.
    """
    figure, panels = _panels(len(measures))
    lines: dict[str, list[Mapping[str, Any]]] = {}
    for record in sorted(records, key=lambda record: record[x]):
        name = ", ".join(value if isinstance(value := record[key], str) else f"{key} {value:g}" for key in series)
        lines.setdefault(name, []).append(record)
    for axes, measure in zip(panels, measures, strict=True):
        for name, points in lines.items():
            errors = [point.get(f"{measure}_ci") or 0 for point in points]
            across, up = ([point[column] for point in points] for column in (x, measure))
            axes.errorbar(across, up, errors, marker="o", capsize=2, label=name)
        axes.set(xlabel=x.replace("_", " "), ylabel=measure.replace("_", " "))
        if min(_distinct(records, x)) > 0:
            axes.set_xscale("log")
            _log_axis(axes.xaxis)
        axes.set_xticks(_distinct(records, x))
        if log_y:
            axes.set_yscale("log")
            _log_axis(axes.yaxis)
            axes.set_ylim(10 ** np.floor(np.log10(axes.get_ylim()[0])), 10 ** np.ceil(np.log10(axes.get_ylim()[1])))
    _legend(figure, panels[0])
    return figure
