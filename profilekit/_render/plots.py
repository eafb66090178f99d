"""The plots of the HTML page. Only this module needs matplotlib."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._data.figures import Figures, Point
from .._data.loop import steps_in_order
from .._data.tallies import ratio
from . import units
from .text import path_label, printable, shorten

_BLUE, _ORANGE, _GREY, _INK = "#2f6fde", "#e8a13a", "#9aa4b1", "#3c4654"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "profilekit",  # the same run gives the same page
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.axisbelow": True,
    "grid.color": "#eceff2",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}
_MAX_BARS = 10
_MAX_RATES = 4
_LABEL_WIDTH = 40
_SPANS = 80


def plots(figures: Figures) -> list[tuple[str, str]]:
    """The title and the SVG element of each."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        drawn = [("Where the wall clock went", _wall_clock(figures))] if figures.elapsed else []
        points = _thinned([Point(figures.setup, figures.start_step), *steps_in_order(figures, figures.setup)])
        if len(points) > 2:
            drawn.append(("Time per step", _step_times(points)))
            counted = list(points[-1].units)[:_MAX_RATES]
            drawn += [(f"{unit} per second", _rate(points, unit)) for unit in counted]
        return [(name, _svg(axes.figure)) for name, axes in drawn]


def _wall_clock(figures: Figures) -> Any:
    """Each second is in one bar: a section's own excludes the sections inside it."""
    parents = {path[:-1] for path in figures.foreground}
    bars = [
        (path_label(path) + (" (own time)" if path in parents else ""), section.self_time, _BLUE)
        for path, section in figures.foreground.items()
        if section.self_time > figures.elapsed * 1e-9
    ]
    bars.sort(key=lambda bar: -bar[1])
    if len(bars) > _MAX_BARS:
        rest = bars[_MAX_BARS - 1 :]
        bars[_MAX_BARS - 1 :] = [(f"{len(rest):,} others", sum(bar[1] for bar in rest), _BLUE)]
    setup = figures.loop.setup[()] if figures.loop.setup[()] > figures.elapsed / 100 else 0.0
    bars += [("Untracked", figures.untracked - setup, _GREY), *([("Set-up", setup, _GREY)] if setup else ())]
    labels, seconds, colours = zip(*bars, strict=True)

    axes = _axes(0.15 + 0.3 * len(labels))
    drawn = axes.barh(range(len(labels)), seconds, color=colours, height=0.68)
    notes = [f"{units.share(ratio(time, figures.elapsed))}  ({units.duration(time)})" for time in seconds]
    axes.bar_label(drawn, notes, padding=5)
    axes.set_yticks(range(len(labels)), [shorten(printable(label), _LABEL_WIDTH) for label in labels])
    axes.set(xticks=[], xlim=(0, 1.25 * max(seconds) or 1), ylim=(len(labels) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines["bottom"].set_visible(False)
    return axes


def _thinned(points: list[Point]) -> list[Point]:
    """Spans of like width: a narrow one would show one step's jitter as if it were an event."""
    least = (points[-1].step - points[0].step) / _SPANS
    kept = points[:2]
    for point in points[2:]:
        if point.step - kept[-1].step >= least or point is points[-1]:
            kept.append(point)
    return kept


def _step_times(points: Sequence[Point]) -> Any:
    working = [
        max(0.0, b.elapsed - b.paused - a.elapsed + a.paused) / (b.step - a.step) for a, b in pairwise(points)
    ]
    whole = [(b.elapsed - a.elapsed) / (b.step - a.step) for a, b in pairwise(points)]
    axes = _step_axes(points, working, units.duration, label="Training")
    if points[-1].paused:
        edges = [point.step for point in points]
        label = "Validation and checkpoints"
        axes.stairs(whole, edges, baseline=working, fill=True, color=_ORANGE, alpha=0.6, label=label)
        axes.figure.legend(loc="outside upper right", ncols=2)
    # A first step that compiles can be a thousand times the rest, and would flatten them.
    top = max(max(whole[1:]), min(whole[0], 3 * median(whole)))
    axes.set_ylim(0, 1.1 * top or 1)
    if whole[0] > 1.1 * top:
        note = f"start, off the scale: {units.duration(whole[0])}"
        axes.annotate(note, (0.01, 1), xycoords="axes fraction", va="bottom")
    return axes


def _rate(points: Sequence[Point], unit: str) -> Any:
    rates = [
        ratio(b.units.get(unit, 0.0) - a.units.get(unit, 0.0), b.elapsed - a.elapsed) or 0.0
        for a, b in pairwise(points)
    ]
    axes = _step_axes(points, rates, units.compact)
    axes.set_ylim(0, 1.1 * max(rates) or 1)
    return axes


def _step_axes(
    points: Sequence[Point], heights: list[float], text: Callable[[float], str], label: str = ""
) -> Any:
    axes = _axes(2.3)
    edges = [point.step for point in points]
    axes.stairs(heights, edges, baseline=None, color=_BLUE, linewidth=1.6, label=label, zorder=3)
    axes.set(xlabel="Step", xlim=(edges[0], edges[-1]))
    axes.grid(axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda step, _: units.count(int(step)))
    axes.yaxis.set_major_formatter(lambda height, _: text(height))
    return axes


def _axes(inches_high: float) -> Any:
    return Figure(figsize=(8.4, inches_high), layout="constrained").add_subplot()


def _svg(figure: Any) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
