"""Runs to score an ETA on: traces read from a folder, and simulated ones."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Run:
    """One row per call of `step`. Pauses are the seconds that fell inside each row."""

    name: str
    group: str
    steps: np.ndarray
    times: np.ndarray
    pauses: dict[str, np.ndarray]
    steps_per_epoch: int | None = None

    @property
    def scored_rows(self) -> np.ndarray:
        """The first row at or after each of 181 points from 5% to 95% of the steps."""
        rows = np.searchsorted(self.steps, np.linspace(0.05, 0.95, 181) * self.steps[-1])
        return np.minimum(rows, len(self.steps) - 2)

    @property
    def truth(self) -> np.ndarray:
        return self.times[-1] - self.times[self.scored_rows]

    def cut_short(self, share: float) -> Run:
        """The same run, had it been planned to end there. Its pauses then seldom divide its total."""
        kept = self.steps <= share * self.steps[-1]
        pauses = {name: seconds[kept] for name, seconds in self.pauses.items()}
        return replace(self, steps=self.steps[kept], times=self.times[kept], pauses=pauses)


def read_traces(folder: Path) -> Iterator[Run]:
    """Each CSV has `step`, `elapsed_s` and `pause_s`. An `index.csv` may give sources and epoch lengths."""
    index = folder / "index.csv"
    lines = index.read_text(encoding="utf-8").splitlines() if index.exists() else []
    about = {row["file"]: row for row in csv.DictReader(lines)}
    for path in sorted(set(folder.glob("*.csv")) - {index}):
        rows = np.genfromtxt(path, delimiter=",", names=True)
        facts = about.get(path.name, {})
        yield Run(
            name=path.stem,
            group=facts.get("source_repository", path.stem),
            steps=rows["step"],
            times=rows["elapsed_s"],
            pauses={"eval": rows["pause_s"]},
            steps_per_epoch=int(facts.get("steps_per_epoch") or 0) or None,
        )


# Every simulated run has noise and a warm-up; these are what each kind adds.
KINDS = {
    "validation": {"eval"},
    "two cadences": {"eval", "checkpoint"},
    "by the clock": {"eval", "timed"},
    "no pauses": set(),
    "heavy tails": {"eval", "tails"},
    "stalls": {"eval", "stalls"},
    "slow spell": {"eval", "spell"},
    "drift": {"eval", "drift"},
    "change of pace": {"eval", "change"},
    "everything": {"eval", "checkpoint", "tails", "stalls", "drift", "change"},
}


def simulate_all(seeds: range) -> Iterator[Run]:
    return (simulate(kind, seed) for kind in KINDS for seed in seeds)


def simulate(kind: str, seed: int) -> Run:
    features = KINDS[kind]
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    epochs, per_epoch = int(random.integers(8, 40)), int(random.integers(100, 400))
    total = epochs * per_epoch
    pace = 10 ** random.uniform(-2, 0.5)
    seconds = pace * _step_times(random, total, features)

    def cost(every: int, largest_share: float) -> np.ndarray:
        return pace * every * random.uniform(0.2, 1) * largest_share * random.lognormal(0, 0.05, total)

    def by_steps(every: int, largest_share: float) -> np.ndarray:
        done = np.arange(total)
        return np.where((done > 0) & (done % every == 0), cost(every, largest_share), 0.0)

    pauses = {}
    if "eval" in features:
        pauses["eval"] = by_steps(per_epoch, 0.25)
        pauses["eval"][per_epoch] *= random.uniform(1, 1.3)  # the first one fills caches
    every = int(per_epoch * random.uniform(0.4, 3))
    if "checkpoint" in features:
        pauses["checkpoint"] = by_steps(every, 0.08)
    if "timed" in features:
        pauses["checkpoint"] = _by_clock(seconds + pauses["eval"], pace * every, cost(every, 0.08))
    times = np.cumsum(seconds + sum(pauses.values()))
    return Run(f"{kind} {seed}", kind, np.arange(1.0, total + 1), times, pauses, per_epoch)


# A step's time at each share of its epoch. `size` is from 0.3 to 1, and `place` from 0 to 1.
PATTERNS = {
    "shortest first": lambda at, size, place: 1 + 4 * size * at,
    "longest first": lambda at, size, place: 1 + 4 * size * (1 - at) ** 2,
    "buckets": lambda at, size, place: 1 + size * np.floor(at * (3 + int(4 * place))) / 2,
    "slow shard": lambda at, size, place: 1 + 3 * size * (abs(at - 0.15 - 0.7 * place) < 0.15),
    "wave": lambda at, size, place: 1 + 0.6 * size * np.sin(2 * np.pi * (at + place)),
}


def simulate_patterns(seeds: range) -> Iterator[Run]:
    return (simulate_pattern(kind, seed) for kind in PATTERNS for seed in seeds)


def simulate_pattern(kind: str, seed: int) -> Run:
    """20 to 30 epochs with the same pattern in each. Odd seeds add validation and a fading warm-up."""
    random = np.random.default_rng([seed, len(KINDS) + list(PATTERNS).index(kind)])
    epochs, per_epoch = int(random.integers(20, 31)), int(random.integers(100, 600))
    done = np.arange(epochs * per_epoch)
    shape = PATTERNS[kind](done % per_epoch / per_epoch, random.uniform(0.3, 1), random.random())
    pauses = {}
    if seed % 2:
        seconds = shape * _step_times(random, len(done), set())
        cost = shape.mean() * per_epoch * random.uniform(0.05, 0.25) * random.lognormal(0, 0.05, len(done))
        pauses["eval"] = np.where((done > 0) & (done % per_epoch == 0), cost, 0.0)
    else:
        seconds = shape * random.lognormal(0, random.uniform(0.02, 0.25), len(done))
    return Run(
        f"{kind} {seed}", kind, done + 1.0, np.cumsum(seconds + sum(pauses.values())), pauses, per_epoch
    )


def _step_times(random: np.random.Generator, total: int, features: set[str]) -> np.ndarray:
    """In units of the usual step."""
    done = np.arange(total) / total
    seconds = random.lognormal(0, random.uniform(0.02, 0.25), total)
    if "tails" in features:
        seconds += (random.random(total) < 0.02) * random.exponential(5, total)
    if "drift" in features:
        seconds *= 1 + random.choice([-1, 1]) * random.uniform(0.05, 0.25) * done
    if "change" in features:
        seconds[done > random.uniform(0.15, 0.7)] *= random.uniform(1.2, 1.8) ** random.choice([-1, 1])
    if "spell" in features:
        seconds[abs(done - random.uniform(0.15, 0.8)) < random.uniform(0.005, 0.03)] *= random.uniform(1.3, 2)
    if "stalls" in features:
        count = random.integers(1, 4)
        seconds[random.integers(total, size=count)] += total * random.uniform(0.005, 0.04, count)
    seconds *= 1 + random.uniform(0, 2) * np.exp(-done / random.uniform(0.001, 0.01))
    seconds[0] += total * random.uniform(0.002, 0.04)
    return seconds


def _by_clock(seconds: np.ndarray, every: float, costs: np.ndarray) -> np.ndarray:
    pauses, waited = np.zeros(len(seconds)), 0.0
    for row, spent in enumerate(seconds):
        if waited >= every:
            pauses[row], waited = costs[row], 0.0
        waited += spent
    return pauses
