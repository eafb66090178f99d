"""Whether the verdict is right on scripts with one planted cause, and whether its promised gain comes true.

    pip install ".[lightning,transformers]" jax traceml-ai
    python benchmarks/diagnosis.py [--traceml] [--folder FOLDER] [SCRIPT ...]

Each script in `planted/` runs unchanged under `profilekit run`. It is right if the first finding has the
marked cause and line. It then runs without profilekit, with the cause and without, in turn; the measured
gain is the ratio of the two median loop times. `planted/common.py` says how a script marks its cause.
"""

import argparse
import json
import os
import pathlib
import re
import statistics
import subprocess
import sys
import tempfile

from tabulate import tabulate

import profilekit

ROUNDS = 3
WITHIN = 0.15
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}

# TraceML finds the steps of the two trainers by itself. In other scripts its docs put `trace_step`
# from the forward pass to the optimizer's step, and these hooks do that.
WITH_TRACEML = """
import os, runpy, sys
script = os.environ["SCRIPT"]
sys.path.insert(0, os.path.dirname(script))
if "Trainer(" not in open(script).read():
    import torch, traceml_ai as traceml
    from torch.optim.optimizer import register_optimizer_step_post_hook
    traceml.init(mode="auto")
    steps, call = [], torch.nn.Module.__call__
    def begin(module, *args, **kwargs):
        if not steps and torch.is_grad_enabled():
            steps.append(traceml.trace_step(module))
            steps[0].__enter__()
        return call(module, *args, **kwargs)
    torch.nn.Module.__call__ = begin
    register_optimizer_step_post_hook(lambda *_: steps and steps.pop().__exit__(None, None, None))
runpy.run_path(script, run_name="__main__")
"""
# TraceML names no line, and has fewer causes. Each of its verdicts is given all that it can stand for.
TRACEML_CAUSES = {
    "INPUT": ("data", "loader_start"),
    "COMPUTE": ("compute",),
    "RESIDUAL": ("code", "gc", "checkpoint", "validation"),
}


def run(*command, folder=None, **environment):
    environment = {**os.environ, **ONE_THREAD, **environment}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=folder)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
    return done


def planted(script):
    """The cause, and the numbers of its lines; none if any line will do."""
    lines = enumerate(script.read_text().splitlines(), 1)
    marks = [
        (number, found) for number, line in lines if (found := re.search(r"# cause: (\w+)(, no line)?", line))
    ]
    return marks[0][1][1], {number for number, found in marks if not found[2]}


def measured_gain(script):
    def loop_seconds(fixed):
        return float(re.search(r"loop seconds: (\S+)", run(sys.executable, script, FIXED=fixed).stdout)[1])

    slow, fast = zip(*((loop_seconds(""), loop_seconds("1")) for _ in range(ROUNDS)), strict=True)
    return statistics.median(slow) / statistics.median(fast)


def first_finding(script):
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "profilekit", "run", "--dir", folder, script)
        return next(iter(profilekit.load(folder).findings), None)


def traceml_verdict(script):
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "launch.py").write_text(WITH_TRACEML)
        command = pathlib.Path(sys.executable).with_name("traceml")
        try:
            run(command, "run", "--logs-dir", "logs", "launch.py", folder=folder, SCRIPT=str(script))
        except RuntimeError:
            return "failed"
        summary = json.loads(next(pathlib.Path(folder).rglob("final_summary.json")).read_text())
    return summary["primary_diagnosis"]["kind"]


def score(script, with_traceml):
    cause, numbers = planted(script)
    finding = first_finding(script)
    line = finding and finding.line
    on_line = not numbers or (line and pathlib.Path(line.file).name == script.name and line.number in numbers)
    row = {
        "Script": script.stem,
        "Planted": cause,
        "Found": f"{finding.cause}{f' :{line.number}' if line else ''}" if finding else "nothing",
        "Right": bool(finding and finding.cause == cause and on_line),
    }
    if cause != "compute":  # which has nothing to take out
        gain, promised = measured_gain(script), finding and finding.speedup
        row |= {"Promised": promised, "Measured": gain, "Error": promised and promised / gain - 1}
    if with_traceml:
        verdict = traceml_verdict(script)
        row |= {
            "TraceML": verdict,
            "Its cause": cause in TRACEML_CAUSES.get(re.split("[-_]", verdict)[0], ()),
        }
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scripts", nargs="*", help="names of scripts; default: all")
    parser.add_argument("--folder", type=pathlib.Path, default=pathlib.Path(__file__).with_name("planted"))
    parser.add_argument("--traceml", action="store_true", help="also give TraceML's verdict")
    arguments = parser.parse_args()
    scripts = sorted(
        path.resolve() for path in arguments.folder.glob("*.py") if "# cause: " in path.read_text()
    )
    rows = []
    for script in scripts:
        if script.stem in arguments.scripts or not (arguments.scripts or script.stem == "common"):
            rows.append(score(script, arguments.traceml))
            print(*rows[-1].values(), file=sys.stderr)
    print(tabulate(rows, "keys", tablefmt="github", floatfmt=".2f"))
    gains = [row for row in rows if "Measured" in row]
    errors = [abs(row["Error"]) for row in gains if row["Right"] and row["Error"] is not None]
    print(f"\nRight cause and line: {sum(row['Right'] for row in rows)} of {len(rows)}")
    for limit in (WITHIN, 0.05):
        print(
            f"Right, and within {limit:.0%} on gain: {sum(each <= limit for each in errors)} of {len(gains)}"
        )
    if arguments.traceml:
        print(f"TraceML, right cause: {sum(row['Its cause'] for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main()
