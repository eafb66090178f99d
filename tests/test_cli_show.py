import copy
import csv
import io
import json
import os
import subprocess
import sys

import pytest
from test_saved_support import HOSTILE, cells, cli, spend, train
from wcwidth import wcswidth

import profilekit
from profilekit import Stat

FORMATS = ("text", "markdown", "csv", "json", "html")


@pytest.fixture
def dump(make, clock, tmp_path):
    profiler = train(make(dir=tmp_path / "run", total_steps=100, config={"net": {"depth": 3}}), clock)
    with profiler.track(Stat.EVAL):
        spend(profiler, clock, Stat.DATA_LOAD, 2)
    profiler.finish()
    return next((tmp_path / "run").iterdir())


def refusal(path, *options):
    result = cli("show", path, *options)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert result.err.startswith(f"profilekit: {path}: ")
    return result.err


def test_text_is_the_totals_and_what_ran(dump):
    result = subprocess.run(
        [sys.executable, "-m", "profilekit", "show", dump], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == cli("show", dump.parent).out
    assert result.stdout.startswith(profilekit.load(dump).table() + "\n\nCommand ")
    assert cells(result.stdout, "Config") == ["net.depth=3"]
    assert cells(result.stdout, "Data load")[:4] == ["100", "3.00", "s", "25.0%"]


def test_a_run_that_has_not_ended(make, clock, tmp_path):
    train(make(dir=tmp_path, every_steps=50, total_steps=650), clock, steps=70)
    *_, progress, age = cli("show", tmp_path).out.splitlines()
    assert progress.startswith("Step 50/650") and "ETA 1m 00s" in progress
    assert age.endswith("UTC; the run had not ended.")


def test_markdown(dump):
    lines = cli("show", dump, "--format", "markdown").out.splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert lines[0] == "## profilekit: finished at step 100/100 after 12.0 s"
    assert ["&emsp;Data load", "1", "2.00 s", "16.7%", *["2.00 s"] * 4] in rows
    assert ["net.depth", "3"] in rows


def test_csv_has_unrounded_numbers(dump):
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(cli("show", dump, "--format", "csv").out))}
    assert float(rows["Eval > Data load"]["share"]) == pytest.approx(1 / 6)
    assert float(rows["Train step"]["p99"]) == pytest.approx(0.07)
    assert float(rows["Steps"]["mean"]) == pytest.approx(0.12)
    assert float(rows["samples"]["rate"]) == pytest.approx(3200 / 12)
    assert (rows["Loss"]["last"], rows["Loss"]["p99"]) == ("0.5", "")


def test_the_suffix_of_the_output_picks_the_format(dump, tmp_path):
    assert cli("show", dump, "-o", tmp_path / "copy.json") == (0, "", "")
    assert profilekit.load(tmp_path / "copy.json") == profilekit.load(dump)
    cli("show", dump, "-o", tmp_path / "text.json", "--format", "text")
    assert (tmp_path / "text.json").read_text().startswith("profilekit: finished")


def test_short_names_of_formats_and_formats_that_there_are_not(dump, tmp_path):
    assert cli("show", dump, "--format", "md").out == cli("show", dump, "--format", "markdown").out
    cli("show", dump, "-o", tmp_path / "page.HTM")
    assert "<html" in (tmp_path / "page.HTM").read_text(encoding="utf-8")
    assert "no pdf format" in cli("show", dump, "-o", tmp_path / "page.pdf").err
    assert not (tmp_path / "page.pdf").exists()


def test_an_output_that_cannot_or_must_not_be_written(dump, tmp_path):
    assert "this is the run being read" in refusal(dump, "--format", "csv", "-o", dump)
    result = cli("show", dump, "-o", tmp_path / "absent" / "run.txt")
    assert result.status == 2 and result.err.endswith("run.txt: No such file or directory\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_a_closed_pipe_is_no_error(dump):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "profilekit", "show", dump]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def test_the_command_line_starts_without_heavy_imports(programs):
    result = programs.run(
        """
        import sys, profilekit._cli
        print([name for name in ("numpy", "tabulate", "matplotlib") if name in sys.modules])
        """
    )
    assert result.stdout == "[]\n"


@pytest.fixture
def hostile(make, clock, tmp_path):
    profiler = make(dir=tmp_path, config={HOSTILE: HOSTILE})
    for key in (HOSTILE, "=SUM(A1)", " +1", "-2", "@cmd", "a;=1"):
        spend(profiler, clock, key, 1)
    profiler.record(HOSTILE, 1)
    profiler.count(**{HOSTILE: 1})
    profiler.finish()
    return tmp_path


@pytest.mark.parametrize("form", FORMATS)
def test_no_control_codes_on_a_terminal_of_any_encoding(hostile, form):
    result = cli("show", hostile, "--format", form)
    assert result.status == 0 and "\x1b" not in result.out
    assert cli("show", hostile, encoding="ascii").status == 0


def test_no_formulas_in_csv(hostile):
    names = [row["name"] for row in csv.DictReader(io.StringIO(cli("show", hostile, "--format", "csv").out))]
    assert {"'=SUM(A1)", "' +1", "'-2", "'@cmd", "a;'=1"} <= set(names)


def test_labels_stay_text_in_markdown(hostile):
    markdown_it = pytest.importorskip("markdown_it")
    page = markdown_it.MarkdownIt().enable("table").render(cli("show", hostile, "--format", "markdown").out)
    assert page.count(r">&lt;script&gt;alert(1)&lt;/script&gt; | *x* [a](b) $y$ \x1b[31m\n数据</td>") == 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b'{"format": "profilekit", "ver', "cut short"),
        (b"PK\x03\x04\xff\xfe\x80", "not JSON"),
        (b'{"loss": 1}', "not profilekit data"),
        (b"[1, 2]", "not profilekit data"),
        (b'{"format": "profilekit", "version": 2}', "version 2 is newer"),
        (b'{"format": "profilekit", "version": 1}', "step is missing"),
        (b"[" * 500_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    assert cause in refusal(tmp_path / "bad.json")
    with pytest.raises(ValueError, match=cause):
        profilekit.load(tmp_path / "bad.json")


def test_a_folder_of_runs_is_refused_with_the_name_of_one(make, tmp_path):
    make(dir=tmp_path / "base").finish()
    assert f"there are some in {tmp_path / 'base'}" in refusal(tmp_path)


def test_a_missing_file_an_empty_folder_and_a_huge_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.json")
    assert "no dumps here" in refusal(tmp_path)
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(200 * 2**20)
    assert "limit of 128 MiB" in refusal(tmp_path / "huge.json")


def changed(data, place, value):
    data = inner = copy.deepcopy(data)
    for part in place[:-1]:
        inner = inner[part]
    inner[place[-1]] = value
    return json.dumps(data)


KEY = {"label": "a", "origin": ""}


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (["elapsed"], float("nan"), "elapsed: expected a finite number"),
        (["eta"], "inf", "eta: expected a finite number"),
        (["foreground", 0, 1, "total"], -1, "foreground: total: expected a finite number"),
        (["foreground", 0, 0], [], "a path has 1 to"),
        (["foreground", 0, 0], [KEY] * 5000, "not 5,000"),
        (["foreground", 0, 0], [KEY] * 2, "the section around 'a' is missing"),
        (["background"], [[[KEY], {}]] * 30_000, "30,000 entries"),
        (["total_steps"], 0, "total_steps: expected 1 or more"),
        (["world_size"], 10**12, "more ranks than"),
        (["config", "deep"], json.loads("[" * 99 + "]" * 99), "config: nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_data(dump, place, value, cause):
    dump.write_text(changed(json.loads(dump.read_text()), place, value))
    assert cause in refusal(dump)


def places(data, prefix=()):
    """Every place in the data, but only the first and last of a list."""
    if isinstance(data, (dict, list)) and data:
        for part in data if isinstance(data, dict) else {0, len(data) - 1}:
            yield (*prefix, part)
            yield from places(data[part], (*prefix, part))


@pytest.mark.parametrize("value", [None, 0, 1e-320, 1e100, 2**62, "\ud800", []], ids=ascii)
def test_no_damage_gives_a_traceback(dump, tmp_path, value):
    data, file = json.loads(dump.read_text()), tmp_path / "damaged.json"
    for place in places(data):
        file.write_text(changed(data, place, value))
        for command in (["show", file], ["show", file, "--format", "csv"], ["compare", file, dump]):
            if (status := cli(*command).status) == 2:
                break
            assert status == 0, place


def rewrite(dump, **fields):
    dump.write_text(json.dumps({**json.loads(dump.read_text()), **fields}))


def test_what_ran_stays_text_and_a_terminal_gets_little_of_it(dump):
    text = dict.fromkeys(("script", "host", "device", "commit"), HOSTILE)
    rewrite(dump, about={**text, "arguments": [HOSTILE] * 50 + ["last"], "versions": {HOSTILE: HOSTILE}})
    for encoding in ("utf-8", "ascii"):
        out = cli("show", dump, encoding=encoding).out
        lines = out[out.index("Command") :].splitlines()
        assert len(lines) <= 13 and max(map(wcswidth, lines)) <= 80 and "\x1b" not in out
    for form in ("markdown", "html"):
        page = cli("show", dump, "--format", form).out
        assert " last" in page and "<script>" not in page and "\x1b" not in page


def test_a_trainers_config_is_counted_on_a_terminal_and_folded_on_a_page(dump):
    trainers = {f"option_{number}": number for number in range(120)}
    rewrite(dump, config={**trainers, "lr": 0.1}, config_from_trainer=list(trainers))
    out = cli("show", dump).out
    assert cells(out, "Config") == ["lr=0.1"] and "option" not in out
    assert out.endswith("+ 120 from the trainer: see --format markdown or html\n")
    for form in ("markdown", "html"):
        in_view, _, folded = cli("show", dump, "--format", form).out.partition("<details>")
        assert "lr " in in_view and "option" not in in_view and folded.count("option") == 120


def test_a_long_config_is_cut_on_a_terminal(dump):
    rewrite(dump, config={"notes": "x" * 900, **{f"option_{number}": number for number in range(100)}})
    out = cli("show", dump).out
    lines = out[out.index("Config") :].splitlines()
    assert len(lines) == 4 and max(map(len, lines)) <= 80
    assert f"+ {100 - out.count('option_')} more" in lines[-1]
