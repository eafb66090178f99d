"""The findings in plain words."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import NamedTuple

from .._analysis.findings import ONE_OFF_CAUSES, Finding, can_be_judged, find_causes, is_eval_a_guess
from .._analysis.usage import cores_used
from .._data.figures import TRIAL_ENDED, Figures, Line
from . import resources, units
from .text import path_label, printable, shorten, width

_COLUMNS = 80
_LONGEST_NAME = 28
# What is paid once is mentioned from this share of the run.
_NOTABLE = 0.05
_COPY_ADVICE = "It copies to the GPU and waits: try pin_memory=True with non_blocking=True."
# Workers that use over the first share of a core each are busy, and under the second they are waiting.
_BUSY, _WAITING = 0.7, 0.3


def worded_findings(figures: Figures) -> tuple[Finding, ...]:
    """Each finding with its text: what it is, the gain, and what to try."""
    found = find_causes(figures)
    words = (_words(finding, figures, found) for finding in found)
    return tuple(
        replace(each, text=" ".join(said + advice)) for each, (said, advice) in zip(found, words, strict=True)
    )


def verdict_lines(figures: Figures) -> list[str]:
    """What follows the tables."""
    lines = _finding_lines(figures)
    if figures.jax_runs_ahead and can_be_judged(figures):
        lines.append("No verdict: JAX's work shows in whichever section waits for it. Try wait=True.")
    repeats = any(section.count > 1 for section in figures.foreground.values())
    if figures.final and figures.total_steps and repeats and not (figures.step or figures.is_launched):
        lines.append("No steps were counted: call step(), or track Stat.TRAIN_STEP.")
    marks = figures.loop_marks
    if changes := len(set(marks.trainings) - {point.step for point in marks.resumes}):
        lines.append(f"These figures add up {changes + 1:,} trainings.")
    if figures.ending and figures.ending.reason == TRIAL_ENDED and figures.eta and figures.eta_range:
        whole, low, high = (
            units.duration(figures.elapsed + each) for each in (figures.eta, *figures.eta_range)
        )
        lines.append(f"The whole run would take {whole}" + ("." if low == high else f" ({low} to {high})."))
    return lines


def _finding_lines(figures: Figures) -> list[str]:
    """The first finding with its advice, the second, and what was paid once. Empty if there is none."""
    found = find_causes(figures)
    words = [_words(finding, figures, found) for finding in found if finding.cause not in ONE_OFF_CAUSES]
    if not words:
        return []
    lines = [*words[0].statement, *words[0].advice, *(words[1].statement if words[1:] else ())]
    once = {
        "of set-up": figures.setup,
        "of warm-up": figures.loop.warm_up,
        "after the loop": sum(figures.loop.after.values()),
    }
    notable = [
        f"{units.duration(time)} {name}" for name, time in once.items() if time >= _NOTABLE * figures.elapsed
    ]
    return [*lines, f"Paid once: {', '.join(notable)}."] if notable else lines


def first_statement(figures: Figures) -> str:
    """The first finding without its advice; empty if there is none."""
    found = find_causes(figures)
    return " ".join(_words(found[0], figures, found).statement) if found else ""


def line_label(line: Line, with_library: bool = True) -> str:
    """Such as `rollout.py:88 (collect, in Env.step)`. It never holds source text, which may hold a secret."""
    names = [
        "" if line.function == "<module>" else _short(line.function),
        f"in {_short(line.library)}" if line.library and with_library else "",
    ]
    inside = ", ".join(filter(None, names))
    return f"{_short(os.path.basename(line.file))}:{line.number}" + (f" ({inside})" if inside else "")


def _short(name: str) -> str:
    return shorten(printable(name), _LONGEST_NAME)


class _Words(NamedTuple):
    """Lines of text."""

    statement: list[str]
    advice: list[str]


def _words(finding: Finding, figures: Figures, found: list[Finding]) -> _Words:
    share, details, line = f"{finding.share:.0%} of the loop", finding.details, finding.line
    section = _short(path_label(finding.path))
    where = [f"Most of it is at {line_label(line)}."] if line else []

    one_core = _one_core(figures)

    def say(what: str, *advice: str, without: str = "without it the loop would be") -> _Words:
        if finding.speedup is None:
            return _Words([f"{what}."], list(advice))
        if details.get("garbage", 0.0) > _NOTABLE * figures.loop.seconds:
            without = "without that and the garbage that it makes, the loop would be"
        gain = f"{without} {units.factor(finding.speedup)} faster."
        fits = width(f"{what}; {gain}") <= _COLUMNS
        return _Words([f"{what}; {gain}"] if fits else [f"{what}.", gain.capitalize()], list(advice))

    match finding.cause:
        case _ if "rank" in details:
            slow = f"rank {details['rank']}"
            return say(f"Waiting for {slow} is {share}", f"Look at {section or 'untracked code'} on {slow}.")
        case "data":
            stays = details["stays"] > _NOTABLE * finding.seconds
            without = "with cheap items it would be" if stays else "with no waiting it would be"
            advice = _data_advice(figures, restarts=any(other.cause == "loader_start" for other in found))
            advice = _COPY_ADVICE if line and line.kind == "copy" else advice
            if details["is_receiving"]:
                advice = "Most of that is taking batches over from the workers: try fewer, larger tensors."
            return say(f"Data load is {share}", *where, advice, without=without)
        case "loader_start" if details["each_batch"]:
            at = f" at {line_label(line, with_library=False)}" if line else ""
            advice = f"It starts again for each batch{at}. Keep one iterator."
            return say(f"Restarting the loader is {share}", advice, without="with none it would be")
        case "loader_start":
            loader = figures.loader
            can_persist = loader is None or (loader.workers and not loader.is_persistent)
            option = "persistent_workers=True, or " if can_persist else ""
            advice = f"Try {option}less work in starting the loader."
            return say(f"Waiting at epoch starts is {share}", advice, without="with none it would be")
        case "checkpoint":
            advice = "Try saving less often, in the background, or to a faster disk."
            return say(f"Checkpoints are {share}", advice, without="without them it would be")
        case "validation" if is_eval_a_guess(figures):
            advice = "If they only monitor the model, try running fewer."
            return say(f"Forward passes in eval mode are {share}", advice, without="without them it would be")
        case "validation" if details["is_starved"]:
            return say(f"Validation is {share}", "Most of that is waiting for its data.")
        case "validation":
            return say(f"Validation is {share}", "Try validating less often, or on fewer batches.")
        case "gc":
            return say(
                f"Garbage collection is {share}",
                "Try gc.freeze() after set-up, or a higher gc.set_threshold().",
            )
        case "slowdown":
            paces = (
                f"Steps slowed from {units.duration(details['early'])} to {units.duration(details['late'])}"
            )
            if not finding.seconds:
                return say(f"{paces}, in every part: they may do more work")
            if details["denied"]:
                lost = f"Other processes took the CPU: it now waits {details['denied']:.0%} of the time."
                return say(paces, lost, without="at the early pace it would be")
            grown = line_label(line) if line else section or "untracked code"
            return say(paces, f"What grows is {grown}.", without="at the early pace it would be")
        case "compute":
            notable = (
                each for each in details["by_section"].items() if each[1] >= _NOTABLE * finding.seconds
            )
            largest = sorted(notable, key=lambda each: -each[1])[:2]
            parts = (f"{_short(path[-1].label)} {time / figures.loop.seconds:.0%}" for path, time in largest)
            inside = f" ({', '.join(parts)})" if len(largest) > 1 else ""
            return say(f"The model's own work is {share}{inside}", *where, *one_core, *_to_operators(figures))
        case "launch":
            return say(
                f"The GPU waits for the host to launch the model's kernels for {share}",
                f"It is {details['busy']:.0%} busy. Try larger batches, torch.compile or CUDA graphs.",
                without="if it never waited, the loop would be",
            )
        case "setup" | "warm_up":
            name = "Set-up" if finding.cause == "setup" else "Warm-up"
            return say(f"{name} took {units.duration(finding.seconds)}, and is paid once")
        case "code" if details.get("is_section"):
            return say(f"{section} is {share}", *where, *one_core)
        case "code" if line and line.kind == "copy":
            return say(f"{line_label(line)} is {share}", _COPY_ADVICE)
        case "code" if line and details.get("may_be_hidden"):
            return say(f"{line_label(line)} is {share}", "The GPU may have been busy meanwhile.")
        case "code" if details.get("is_spread"):
            what = f"{share} is in {section}" if finding.path else f"{share} is untracked"
            most = f"One function holds {details['in_function']:.0%} of the loop: "
            return say(
                f"{what}, in many small lines", *([f"{most}{line_label(line, False)}."] if line else ())
            )
        case "code" if line and details["is_group"]:
            return say(
                f"{printable(line.group)} is {share}", f"Its costliest line is {line_label(line)}.", *one_core
            )
        case "code" if line:
            return say(f"{line_label(line)} is {share}", *one_core)
    what = f"{share} is in {section}, outside its sections" if finding.path else f"{share} is untracked"
    return say(what, "Put more of the loop in track() to see what it is, such as logging or .item().")


def _cores_in_loop(figures: Figures) -> tuple[float, float] | None:
    return cores_used(figures.resources.history, *figures.loop.span)


def _one_core(figures: Figures) -> list[str]:
    used, cores = _cores_in_loop(figures), figures.resources.cores or 0
    is_limit = used and cores > 1 and used[0] >= 0.85 and sum(used) <= 1.2 and not figures.has_device_times
    return [f"The loop keeps one core of {cores} busy."] if is_limit else []


def _to_operators(figures: Figures) -> list[str]:
    is_torch = figures.peak_device_memory or ("torch" in figures.about.versions and figures.lines)
    can_ask = is_torch and not figures.operators
    return ["For its costliest operators, use --operators or start(operators=True)."] if can_ask else []


def _data_advice(figures: Figures, restarts: bool) -> str:
    """More workers do not help where starting them is a cost, or where there is no core for them."""
    loader, cores = figures.loader, figures.resources.cores
    if restarts:
        return "Try cheaper preprocessing or faster storage."
    if loader is None:
        return "Try loading in parallel workers, cheaper preprocessing or faster storage."
    facts = f"num_workers is {loader.workers}" + (f", with {resources.cores(cores)}" if cores else "")
    used = _cores_in_loop(figures)
    per_worker = used[1] / min(loader.workers, cores or loader.workers) if used and loader.workers else None
    if per_worker is not None and per_worker < _WAITING:
        return f"{facts}, and they mostly wait: try faster storage or more workers."
    is_busy = per_worker is not None and per_worker > _BUSY
    facts += ", and they are busy" * is_busy
    if cores and loader.workers >= cores - (cores == 1):
        return f"{facts}: try cheaper preprocessing" + ("." if is_busy else " or faster storage.")
    return f"{facts}: try more workers."
