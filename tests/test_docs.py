"""The docs' snippets run, and their links lead somewhere."""

import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the snippets assume of the reader's own program.
PRELUDE = """
import profilekit
from profilekit import Console, Stat, track
loader = val_loader = [([0.0], 0)] * 3
train_step = len
"""
NEEDS_MORE = ("import lightning", "import Trainer", "wandb", "mlflow", "integrations.keras")


def snippets():
    for page in PAGES:
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S), 1):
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
