"""Score profilekit's ETA beside other tools' formulas, on simulated runs and on a folder of traces.

python benchmarks/eta.py [TRACES] [--each] [--give-epochs] [--plot FILE] [--cross-validate]
"""

from __future__ import annotations

import argparse
import pkgutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from eta_peers import TQDM_DEFAULT, TQDM_MEAN, peer_etas
from eta_runs import Run, read_traces, simulate_all, simulate_patterns
from tabulate import tabulate

from profilekit import Profiler, Stat

KEYS = {"eval": Stat.EVAL, "checkpoint": Stat.CHECKPOINT}
MARKED, UNMARKED = "profilekit, pauses marked", "profilekit, pauses unmarked"
# The constants that were chosen with the traces in view.
CONSTANTS = [
    "pace._SMOOTHING",
    "pace._SAME_LEVEL",
    "pace._LASTING",
    "pace._SIGNIFICANT",
    "pace._DRIFT_STRETCHES",
    "pace._BETTER_FIT",
    "pauses._RECENT_COSTS",
    "pauses._AGREEING_ERRORS",
    "spikes._STANDS_OUT",
    "spikes._LEAST_SPIKE",
    "spikes._LIKELY_COST",
    "spikes._ONE_OFFS",
    "period._CLEAR",
    "pattern._LEAST_SWING",
]
# Each trace is also scored as if it ended at these shares of its steps.
CUTS = 0.37, 0.71
# A run is steady if the ETA's error is below this.
STEADY = 0.005


def replay(run: Run, marked: bool, give_epochs: bool) -> np.ndarray:
    """The ETA, and the low and high end of its range, at each scored row."""
    now = 0.0
    per_epoch = run.steps_per_epoch if give_epochs else None
    profiler = Profiler(
        total_steps=int(run.steps[-1]), steps_per_epoch=per_epoch, clock=lambda: now, outputs=[]
    )
    readings = dict.fromkeys(run.scored_rows.tolist())
    rows = zip(np.diff(run.steps, prepend=0).astype(int).tolist(), run.times.tolist(), strict=True)
    for row, (steps, time) in enumerate(rows):
        for name, seconds in run.pauses.items():
            if marked and seconds[row]:
                with profiler.track(KEYS[name]):
                    now += float(seconds[row])
        now = time
        profiler.step(steps)
        if row in readings:
            snapshot = profiler.snapshot()
            readings[row] = (snapshot.eta, *snapshot.eta_range)
    return np.array([readings[row] for row in run.scored_rows]).T


@dataclass(frozen=True)
class Result:
    run: Run
    # By formula, as shares of the truth at each scored row.
    errors: dict[str, np.ndarray]
    ranges: dict[str, np.ndarray]

    @classmethod
    def of(cls, run: Run, give_epochs: bool = False) -> Result:
        ours = {name: replay(run, name == MARKED, give_epochs) for name in (MARKED, UNMARKED)}
        etas = {name: readings[0] for name, readings in ours.items()} | peer_etas(run)
        errors = {name: eta / run.truth - 1 for name, eta in etas.items()}
        return cls(run, errors, {name: readings[1:] / run.truth for name, readings in ours.items()})

    def error(self, name: str) -> float:
        return float(np.mean(abs(self.errors[name])))


def geometric_mean(values: Sequence[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))


def set_errors(results: Sequence[Result]) -> dict[str, float]:
    return {name: geometric_mean([result.error(name) for result in results]) for name in results[0].errors}


def best_peer(errors: dict[str, float]) -> float:
    return min(error for name, error in errors.items() if name not in (MARKED, UNMARKED))


def print_scores(title: str, results: Sequence[Result]) -> None:
    errors, rows = set_errors(results), []
    for name, error in errors.items():
        rows.append([name, f"{error:.2%}", f"{error / best_peer(errors):.2f}"])
        if name in results[0].ranges:
            steady = [result for result in results if result.error(name) < STEADY]
            rows[-1] += [*range_scores(name, results), *range_scores(name, steady)]
    ranges = ["Range holds", "Width / error", "Steady: holds", "Steady: width / error"]
    print_table([f"{title} ({len(results)})", "Error", "Ratio", *ranges], rows)


def range_scores(name: str, results: Sequence[Result]) -> list[str]:
    if not results:
        return ["", ""]
    low, high = np.stack([result.ranges[name] for result in results], axis=1)
    width = geometric_mean(np.mean(high - low, axis=1)) / set_errors(results)[name]
    return [f"{np.mean((low <= 1) & (high >= 1)):.0%}", f"{width:.1f}"]


def print_each(groups: dict[str, list[Result]]) -> None:
    rows = []
    for name, results in groups.items():
        errors = set_errors(results)
        rows.append(
            [name, *(f"{each:.2%}" for each in (errors[MARKED], errors[UNMARKED], errors[TQDM_MEAN]))]
        )
    print_table(["", "Marked", "Unmarked", "Mean since the start"], rows)


def print_table(headers: list[str], rows: list[list[str]]) -> None:
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True), end="\n\n")


def cross_validate(results: Sequence[Result], give_epochs: bool) -> None:
    """Halve and double each constant; score each repository with the setting that is best on the others."""
    settings = [results]
    for constant in CONSTANTS:
        patch = f"profilekit._eta.{constant}"
        value = pkgutil.resolve_name(patch)
        for factor in 0.5, 2:
            with mock.patch(patch, type(value)(value * factor)):
                settings.append([Result.of(result.run, give_epochs) for result in results])
    groups = np.array([result.run.group for result in results])
    peer, rows = best_peer(set_errors(results)), []
    for name in MARKED, UNMARKED:
        logs = np.log([[result.error(name) for result in setting] for setting in settings])
        held_out = [
            logs[logs[:, groups != group].mean(axis=1).argmin(), run] for run, group in enumerate(groups)
        ]
        ratios = np.exp(logs.mean(axis=1)) / peer
        figures = ratios[0], np.exp(np.mean(held_out)) / peer, ratios.min(), ratios.max()
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
    print_table(["Ratio", "As shipped", "Repository held out", "Best setting", "Worst setting"], rows)


def plot(sets: dict[str, list[Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(sets), 3.4), layout="constrained")
    panels = figure.subplots(1, len(sets), sharey=True, squeeze=False)[0]
    colours = {TQDM_DEFAULT: "#999999", TQDM_MEAN: "#e69f00", UNMARKED: "#56b4e9", MARKED: "#0050a0"}
    for panel, (title, results) in zip(panels, sets.items(), strict=True):
        for name, colour in colours.items():
            errors = 100 * np.median([abs(result.errors[name]) for result in results], axis=0)
            panel.semilogy(np.linspace(5, 95, len(errors)), errors, color=colour, label=name, linewidth=1.3)
        panel.set(title=title, xlabel="Steps done (%)")
        panel.yaxis.set_major_formatter("{x:g}%")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Median error of the ETA")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", nargs="?", type=Path, help="a folder of CSVs: step, elapsed_s, pause_s")
    parser.add_argument("--seeds", type=int, default=10, help="simulated runs of each kind (default: 10)")
    parser.add_argument("--each", action="store_true", help="also list each trace and kind of simulated run")
    parser.add_argument("--give-epochs", action="store_true", help="tell profilekit each steps_per_epoch")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the errors; needs matplotlib")
    parser.add_argument("--cross-validate", action="store_true", help="vary the constants on the traces")
    options = parser.parse_args()

    def score(runs: Iterable[Run]) -> list[Result]:
        return [Result.of(run, options.give_epochs) for run in runs]

    traces = score(read_traces(options.traces)) if options.traces else []
    if not traces and (options.traces or options.cross_validate):
        parser.error("give a folder that holds traces")
    # The seeds below 100 were used to design the estimator.
    seeds = range(100, 100 + options.seeds)
    simulated, patterned = score(simulate_all(seeds)), score(simulate_patterns(seeds))
    sets = {"Real runs": traces} if traces else {}
    sets |= {"Simulated runs": simulated, "Simulated patterns": patterned}
    for title, results in sets.items():
        print_scores(title, results)
    if traces:
        print_scores("Real runs cut short", score(each.run.cut_short(at) for each in traces for at in CUTS))
    if options.each:
        groups = {result.run.name: [result] for result in traces}
        for result in simulated + patterned:
            groups.setdefault(result.run.group, []).append(result)
        print_each(groups)
    if options.cross_validate:
        cross_validate(traces, options.give_epochs)
    if options.plot:
        plot(sets, options.plot)


if __name__ == "__main__":
    main()
