import html.parser
import os
import shutil
import subprocess
import sys

import pytest
from test_saved_support import HOSTILE, cli, spend, train

from profilekit import Stat

SHOWN = r"<script>alert(1)</script> | *x* [a](b) $y$ \x1b[31m\n数据"


class Page(html.parser.HTMLParser):
    """The tags, the addresses that they refer to, and the text by innermost tag."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], {}
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        if data.strip():
            self.text.setdefault(self.tags[-1], []).append(data.strip(" "))


@pytest.fixture
def snapshot(make, clock, tmp_path):
    profiler = train(make(dir=tmp_path, config={"note": HOSTILE}), clock, data=0.3, step=0.1)
    profiler.count(**{HOSTILE: 5})
    with profiler.track(Stat.EVAL):
        spend(profiler, clock, Stat.DATA_LOAD, 5)
    spend(profiler, clock, HOSTILE, 1)
    return train(profiler, clock, steps=10, data=0.3, step=0.1).finish()


def check_the_words(page):
    assert "Data load is 66% of the loop; with no waiting it would be 2.9x faster." in page.text["p"]
    assert {"Train step", "11.0 s", "\N{EM SPACE}Data load", SHOWN} <= set(page.text["td"])
    assert "script" not in page.tags
    assert all(address.startswith("#") for address in page.addresses)


def test_the_page(snapshot, tmp_path):
    pytest.importorskip("matplotlib")
    result = cli("show", tmp_path, "--format", "html")
    page = Page(result.out)
    check_the_words(page)
    assert (result.err, page.tags.count("svg")) == ("", 5)
    assert {"Where the wall clock went", "Time per step", "samples per second"} <= set(page.text["h2"])
    assert {"Eval > Data load", "66.0%  (33.0 s)", "Validation and checkpoints"} <= set(page.text["text"])


def test_the_page_without_matplotlib(snapshot, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    page = Page(cli("show", tmp_path, "--format", "html").out)
    check_the_words(page)
    assert "svg" not in page.tags and any("pip install matplotlib" in line for line in page.text["p"])


@pytest.mark.parametrize(("steps", "seconds"), [(0, 0), (0, 1), (1, 1), (2, 1), (50, 0)])
def test_the_page_of_a_run_with_little_in_it(make, clock, tmp_path, steps, seconds):
    profiler = make(dir=tmp_path)
    clock.advance(seconds)
    train(profiler, clock, steps, data=0, step=seconds).finish()
    assert "Untracked" in Page(cli("show", tmp_path, "--format", "html").out).text["td"]


def test_a_notebook_shows_the_tables(snapshot):
    page = Page(snapshot._repr_html_())
    check_the_words(page)
    assert '<td style="text-align: left;">\N{EM SPACE}Data load' in snapshot._repr_html_()
    assert "style" not in page.tags  # it would restyle the whole notebook


def test_the_page_in_chromium(snapshot, tmp_path):
    pytest.importorskip("matplotlib")
    images = pytest.importorskip("PIL.Image")
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium on PATH")
    file, screenshot = tmp_path / "report.html", tmp_path / "report.png"
    cli("show", tmp_path, "-o", file)
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --window-size=1000,1400 --enable-logging=stderr --dump-dom"
    )
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--screenshot={screenshot}",
    ]
    if os.name == "posix" and os.geteuid() == 0:
        command.append("--no-sandbox")
    result = subprocess.run([*command, file.as_uri()], capture_output=True, encoding="utf-8", check=True)

    check_the_words(Page(result.stdout))
    assert ":CONSOLE" not in result.stderr
    with images.open(screenshot) as image:
        pixels = {colour: count for count, colour in image.convert("RGB").getcolors(2**24)}
    assert pixels[0x2F, 0x6F, 0xDE] > 10_000  # the bars
