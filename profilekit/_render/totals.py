"""The totals as plain text, within 80 columns."""

from __future__ import annotations

from .._data.figures import Figures, Place
from . import units
from .grid import PAGE_WIDTH, fitted
from .tables import BACKGROUND_NOTE, path_label, rate_table, section_table, value_table
from .text import printable, shorten, width


def totals_table(figures: Figures, encoding: str = "utf-8") -> str:
    lines = [*headline(figures, encoding), *fitted(section_table(figures), encoding)]
    if figures.background:
        lines.append(BACKGROUND_NOTE)
    for table in (value_table(figures), rate_table(figures)):
        if table.rows:
            lines += ["", *fitted(table, encoding)]
    return "\n".join(lines)


def headline(figures: Figures, encoding: str = "utf-8", columns: int = PAGE_WIDTH) -> list[str]:
    """Why, at which step and where. The elapsed time moves to a second line if it must."""
    ending = figures.ending
    what = f"profilekit: {shorten(printable(ending.reason, encoding), 28) if ending else 'running'}"
    if figures.step or figures.total_steps:
        what += f" at step {units.steps(figures.step, figures.total_steps)}"
    after = f" after {units.duration(figures.elapsed)}"
    place = ending.place if ending else figures.place
    if place is None:
        return [what + after]
    where = f", {printable(place_text(place), encoding)}"
    if width(what + after + where) <= columns:
        return [what + after + where]
    if width(what + where) > columns:
        where = f", {units.duration(place.seconds)} into "
        where += shorten(printable(place.path[-1].label, encoding), columns - width(what + where))
    return [what + where, f"{' ' * len('profilekit:')}{after}"]


def place_text(place: Place) -> str:
    return f"{units.duration(place.seconds)} into {path_label(place.path)}"
