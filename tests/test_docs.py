"""The docs' snippets run, and their links lead somewhere, and the reference pages leave nothing out."""

import pathlib
import re
import shutil

import pytest

from profilekit import Stat
from profilekit._options import StartOptions

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the snippets assume of the reader's own program. Their sleeps stand for work, and are skipped.
PRELUDE = """
import time
import profilekit
from profilekit import Console, Stat, track
loader = val_loader = [([0.0], 0)] * 3
train_step = len
time.sleep = lambda seconds: None
"""
NEEDS_MORE = ("import lightning", "import Trainer", "wandb", "mlflow", "integrations.keras")


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)


def names_in(page):
    return set(re.findall(r"`(\w+)`", (ROOT / "docs" / page).read_text("utf-8")))


def snippets():
    for page in PAGES:
        for number, code in enumerate(code_blocks(page), 1):
            if not any(mark in code for mark in NEEDS_MORE):
                yield pytest.param(code, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("code", list(snippets()))
@pytest.mark.slow
def test_a_snippet_runs(programs, code):
    if "TensorBoard" in code:
        pytest.importorskip("tensorboard")
    result = programs.run(PRELUDE + code)
    assert result.returncode == 0, result.stderr
    assert "failed" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_has_every_option():
    assert StartOptions.__optional_keys__ - names_in("reference.md") == set()


def test_the_format_page_has_every_field_of_a_dump(make):
    profiler = make()
    with profiler.track(Stat.TRAIN_STEP):
        pass
    state = profiler.state_dict()
    [[_, section]] = state["foreground"]
    assert {*state, *section, *state["loop_marks"], *state["resume"]} - names_in("format.md") == set()


def test_the_format_pages_snippet_reads_a_dump(programs):
    folder = programs.folder / "runs" / "base"
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "fixtures" / "dump-v1.json", folder / "profilekit-rank0.json")
    result = programs.run(code_blocks(ROOT / "docs" / "format.md")[0])
    assert re.search(r"^Train step \d+ [\d.]+$", result.stdout, re.M), result.stderr
