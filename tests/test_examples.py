import os
import pathlib
import re
import signal
import subprocess
import sys

import pytest

EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"


@pytest.mark.slow
def test_the_quick_start_shows_rows_with_an_eta_and_then_the_totals():
    result = subprocess.run(
        [sys.executable, EXAMPLES / "quickstart.py"], capture_output=True, text=True, check=True
    )
    rows, totals = result.stderr.split("profilekit: exit at step 3,200/3,200")
    assert rows.splitlines()[0].endswith("ETA")
    assert re.search(r"^ *[\d,]+/3,200 +\d+% .* \d+s", rows, re.M)
    assert all(
        f"\n{label} " in totals for label in ("Data load", "Train step", "Eval", "Checkpoint", "Untracked")
    )
    assert max(map(len, totals.splitlines())) <= 80
    assert int(re.fullmatch(r"accuracy (\d+)%\n", result.stdout)[1]) > 80


@pytest.mark.parametrize(("epochs", "status", "reason"), [(1, 0, "exit"), (1000, -signal.SIGTERM, "SIGTERM")])
def test_the_pytorch_example_prints_rows_and_totals_however_it_ends(tmp_path, epochs, status, reason):
    pytest.importorskip("torch")
    command = [sys.executable, EXAMPLES / "pytorch_cpu.py", f"--epochs={epochs}"]
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PROFILEKIT_EVERY": "10 steps"}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment, start_new_session=True
    ) as process:
        while "ETA" not in process.stderr.readline():
            assert process.poll() is None
        if status:
            os.killpg(process.pid, signal.SIGTERM)  # as a scheduler does, so that no worker is left
        rest = process.stderr.read()
    assert (process.returncode, rest.count(f"profilekit: {reason} at step")) == (status, 1)
    assert "\n  Blur *" in rest


def test_the_ddp_example_names_its_slow_rank():
    pytest.importorskip("torch")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    command = [*launcher, "--nproc-per-node=2", EXAMPLES / "ddp.py"]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert re.search(r"^rank 1 is the straggler: \+[\d.]+ ms per step in Data load$", result.stderr, re.M)
