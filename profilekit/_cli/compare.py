"""`profilekit compare`: what changed between two saved runs."""

from __future__ import annotations

import argparse
import re

from .terminal import PATH_HELP, Refusal, deliver, terminal_encoding, with_plain_errors

_SLOWER = 1
# A change of exactly the limit passes, whatever its last bits are.
_SLACK = 1e-9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", help=f"the baseline: {PATH_HELP}")
    parser.add_argument("after", metavar="B", help="the run to judge")
    parser.add_argument(
        "--fail-above",
        metavar="PERCENT",
        type=_fraction,
        help="exit with status 1 if B's time per step is more than this above A's, such as 10%%",
    )


def _fraction(text: str) -> float:
    match = re.fullmatch(r"\s*\+?(\d+\.?\d*|\.\d+)\s*%\s*", text)
    if match is None:  # 0.1 could mean 10% or 0.1%
        raise argparse.ArgumentTypeError(f"write a percentage with its % sign, such as 10%, not {text!r}")
    return float(match[1]) / 100


@with_plain_errors
def execute(arguments: argparse.Namespace) -> int:
    from .._analysis.compare import Change, StepCosts
    from .._render.compare import comparison_lines, conclusion, config_lines, run_line
    from .._saved.loading import load

    paths = arguments.before, arguments.after
    runs = [load(path) for path in paths]
    for path, run in zip(paths, runs, strict=True):
        if run.step <= run.start_step:
            raise Refusal(f"{path}: the run has no steps, so it has no time per step")
    before, after = map(StepCosts.of, runs)
    limit, encoding = arguments.fail_above, terminal_encoding()
    failed = limit is not None and after.whole.seconds > before.whole.seconds * (1 + limit + _SLACK)
    lines = [
        *(run_line(name, path, run, encoding) for name, path, run in zip("AB", paths, runs, strict=True)),
        *comparison_lines(before, after, encoding),
        *config_lines(runs[0], runs[1], encoding),
        "",
        conclusion(Change(before.whole, after.whole), limit, failed),
    ]
    deliver("\n".join(lines), encoding=encoding)
    return _SLOWER if failed else 0
