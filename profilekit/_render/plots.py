"""The plots of the HTML page. Only this module needs matplotlib."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, MultipleLocator

from .._analysis.usage import cores_used, readings_in_loop
from .._data.figures import Figures, Point
from .._data.keys import in_pause
from .._data.loop import own_device_times, steps_in_order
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
_COLOURS = (_BLUE, _ORANGE, "#2e9e6b", "#c0499a", "#7a5cd6", _GREY)
_LEGEND_WIDTH = 22
# A limit further above the curves than this would flatten them.
_LIMIT_IN_SIGHT = 4
_MAX_BARS = 10
_MAX_RATES = 4
_LABEL_WIDTH = 40
_SPANS = 80


def plots(figures: Figures) -> list[tuple[str, str]]:
    """The title and the SVG element of each."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        clock = "device's time" if figures.has_device_times else "wall clock"
        drawn = [(f"Where the {clock} went", _wall_clock(figures))] if figures.elapsed else []
        points = _thinned([Point(figures.setup, figures.start_step), *steps_in_order(figures, figures.setup)])
        if len(points) > 2:
            drawn.append(("Time per step", _step_times(points)))
            counted = list(points[-1].units)[:_MAX_RATES]
            drawn += [(f"{unit} per second", _rate(points, unit)) for unit in counted]
            panels = [*_section_panel(figures), *_machine_panels(figures)]
            if panels:
                drawn.insert(2, ("Sections and the machine, step by step", _stacked(panels, points)))
        return [(name, _svg(axes.figure)) for name, axes in drawn]


def _wall_clock(figures: Figures) -> Any:
    """Bars of each section's own time, so that each second is in exactly one."""
    parents, own = {path[:-1] for path in figures.foreground}, own_device_times(figures)
    bars = [
        (path_label(path) + (" (own time)" if path in parents else ""), own[path], _BLUE)
        for path in figures.foreground
        if own[path] > figures.elapsed * 1e-9
    ]
    bars.sort(key=lambda bar: -bar[1])
    if len(bars) > _MAX_BARS:
        rest = bars[_MAX_BARS - 1 :]
        bars[_MAX_BARS - 1 :] = [(f"{len(rest):,} others", sum(bar[1] for bar in rest), _BLUE)]
    setup = figures.loop.setup[()] if figures.loop.setup[()] > figures.elapsed / 100 else 0.0
    bars += [("Untracked", max(0.0, own[()] - setup), _GREY), *([("Set-up", setup, _GREY)] if setup else ())]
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
    """Drop points until the spans are of similar width. A narrow one would make jitter look like an event."""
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


_Curve = tuple[str, Any, Any]


class _Panel(NamedTuple):
    """Curves over the steps, each with its label; and a limit to draw above them."""

    title: str
    curves: list[_Curve]
    text: Callable[[float], str]
    limit: float | None = None


def _section_panel(figures: Figures) -> Iterator[_Panel]:
    """Each path's own time per step, for the largest. Pauses are in the plot above."""
    loop = figures.loop
    if (segments := loop.segments) is None:
        return
    groups = np.array_split(np.arange(len(segments.steps)), max(1, min(_SPANS // 2, len(segments.steps))))
    columns = [(index, path) for index, path in enumerate(loop.own) if not in_pause(path, figures.pause_keys)]
    if len(groups) > 2 and len(columns) > 1:
        steps = [float(segments.last_steps[group].mean()) for group in groups]
        paces = np.array([segments.seconds[group].sum(0) / segments.steps[group].sum() for group in groups])
        largest = sorted(columns, key=lambda column: -paces[:, column[0]].sum())[: len(_COLOURS)]
        curves = [
            (path_label(path) or "Untracked", steps, paces[:, index].clip(0)) for index, path in largest
        ]
        yield _Panel("Own time per step" + ", on the host" * figures.has_device_times, curves, units.duration)


def _machine_panels(figures: Figures) -> Iterator[_Panel]:
    resources = figures.resources
    readings = readings_in_loop(resources.history)
    if len(readings) < 3:
        return

    def curve(label: str, name: str) -> list[_Curve]:
        known = [(usage.step, getattr(usage, name)) for usage in readings if getattr(usage, name) is not None]
        return [(label, *zip(*known, strict=True))] if any(height for _, height in known) else []  # type: ignore[list-item]

    # CPU time comes in hundredths of a second, so it is averaged over several readings.
    spans = list(pairwise(readings[:: max(1, len(readings) // (_SPANS // 3))]))
    used = [cores_used(span, 0, math.inf) or (math.nan, math.nan) for span in spans]
    middles = [(first.step + last.step) / 2 for first, last in spans]
    cpu = [
        ("Main process", middles, [each[0] for each in used]),
        ("Workers", middles, [each[1] for each in used]),
    ]
    yield _Panel(
        "CPU, cores", [each for each in cpu if any(np.nan_to_num(each[2]))], "{:g}".format, resources.cores
    )
    if busy := curve("Busy", "device_busy"):
        yield _Panel("GPU", busy, "{:.0%}".format, 1.0)
    memory = [*curve("Main process", "memory"), *curve("Workers", "workers_memory")]
    yield _Panel("Memory", memory, _size, resources.memory_limit)
    if on_device := curve("Allocated", "device_memory"):
        yield _Panel("Device memory", on_device, _size, resources.device_memory_limit)


def _size(height: float) -> str:
    return units.round_size(int(height))


def _stacked(panels: list[_Panel], points: Sequence[Point]) -> Any:
    """Draw the panels one above another, on one axis of steps."""
    figure = Figure(figsize=(8.4, 0.4 + 1.6 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, panel in zip(column, panels, strict=True):
        lines = [
            axes.plot(steps, heights, color=colour, linewidth=1.5)[0]
            for (_, steps, heights), colour in zip(panel.curves, _COLOURS, strict=False)
        ]
        labels = [shorten(printable(label), _LEGEND_WIDTH) for label, _, _ in panel.curves]
        top = max((np.nanmax(heights) for _, _, heights in panel.curves), default=0) or 1
        if panel.limit and panel.limit <= _LIMIT_IN_SIGHT * top:
            lines.append(axes.axhline(panel.limit, color=_GREY, linestyle="--", linewidth=1))
            labels, top = [*labels, "Limit"], max(top, panel.limit)
        axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
        axes.set_title(panel.title, loc="left", fontsize=9)
        axes.set_ylim(0, 1.1 * top)
        if panel.text is _size:
            axes.yaxis.set_major_locator(MultipleLocator(2 ** math.ceil(math.log2(top / 4))))
        _lay_out(axes, points, panel.text)
    column[-1].set_xlabel("Step")
    return column[-1]


def _step_axes(
    points: Sequence[Point], heights: list[float], text: Callable[[float], str], label: str = ""
) -> Any:
    axes = _axes(2.3)
    edges = [point.step for point in points]
    axes.stairs(heights, edges, baseline=None, color=_BLUE, linewidth=1.6, label=label, zorder=3)
    axes.set_xlabel("Step")
    _lay_out(axes, points, text)
    return axes


def _lay_out(axes: Any, points: Sequence[Point], text: Callable[[float], str]) -> None:
    axes.set_xlim(points[0].step, points[-1].step)
    axes.grid(axis="y")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda step, _: units.count(int(step)))
    axes.yaxis.set_major_formatter(lambda height, _: text(height))


def _axes(inches_high: float) -> Any:
    return Figure(figsize=(8.4, inches_high), layout="constrained").add_subplot()


def _svg(figure: Any) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
