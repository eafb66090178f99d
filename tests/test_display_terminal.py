"""What a person sees on a terminal."""

import re
import signal
import textwrap

import pytest
from terminal import Terminal

PRELUDE = """
import logging, os, subprocess, sys, threading
import profilekit
from profilekit import Console, Stat, track

now = 0.0

def advance(seconds):
    global now
    now += seconds

def start(console=None, **options):
    return profilekit.start(clock=lambda: now, outputs=console and [console], **options)

def steps(count, loss=0.5):
    for _ in range(count):
        with track(Stat.DATA_LOAD):
            advance(0.25)
        profilekit.record(Stat.LOSS, loss)
        profilekit.count(samples=32)
        with track(Stat.TRAIN_STEP):
            with track(Stat.FORWARD):
                advance(0.5)
            advance(0.25)

def pause():
    os.write(1, b"paused")
    sys.stdin.read()
"""
REDRAWING = pytest.mark.parametrize("options", ["style='bar'", "history=3"])


def program(body):
    return PRELUDE + textwrap.dedent(body)


def before_totals(lines):
    (headline,) = [index for index, line in enumerate(lines) if re.match(r"profilekit: \S+ at step", line)]
    return lines[:headline]


def steps_in(lines):
    return [int(found[1]) for line in lines if (found := re.match(r" *(\d+)/\d+ ", line))]


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        (120, "Step Done Data load Train step Forward Loss Samples/s ETA"),
        (72, "Step Done Data load Train step Loss Samples/s ETA"),
        (44, "Step Train step Loss ETA"),
        (22, "Step ETA"),
    ],
)
def test_a_narrow_terminal_drops_the_least_useful_columns(programs, columns, header):
    source = program("start(total_steps=100, every_steps=10); steps(30); os._exit(0)")
    lines = Terminal(programs, columns).run(source)
    assert " ".join(lines[0].split()) == header
    assert steps_in(lines[1:]) == [10, 20, 30]
    assert len(lines) == 4


@pytest.mark.parametrize("style", ["line", "table", "bar"])
def test_no_style_wraps(programs, style):
    source = program(f"""
        start(Console(style={style!r}), epochs=500, steps_per_epoch=100, every_steps=10)
        steps(10)
        os._exit(0)
    """)
    terminal = Terminal(programs, 44)
    terminal.run(source)
    written = re.sub(r"\x1b(\[\d*[A-Z]|[78D])", "\n", terminal.raw.decode()).splitlines()
    assert max(map(len, written)) <= 44
    assert any("ETA 13h 53m" in line for line in written)


def test_the_header_comes_again_before_it_scrolls_away(programs):
    lines = Terminal(programs, lines=14).run(program("start(total_steps=99, every_steps=1); steps(30)"))
    assert [index for index, line in enumerate(before_totals(lines)) if "ETA" in line] == [0, 13, 26]


def test_rows_leave_the_streams_alone_and_need_no_tqdm(programs):
    terminal = Terminal(programs)
    terminal.run(
        program("""
        start(total_steps=10, every_steps=5)
        steps(10)
        assert sys.stderr is sys.__stderr__ and "write" not in {**vars(sys.stderr), **vars(sys.stdout)}
        assert "tqdm" not in sys.modules
        """)
    )
    assert b"\x1b" not in terminal.raw


def test_history_keeps_the_last_rows_in_place(programs):
    source = program(
        "start(Console(history=3), total_steps=100, every_steps=10); steps(70); pause(); steps(30)"
    )
    terminal = Terminal(programs).start(source)
    assert steps_in(terminal.wait_for("paused")) == [50, 60, 70]
    lines = before_totals(terminal.finish())
    assert lines[0] == "paused"
    assert lines[1].split()[0] == "Step"
    assert steps_in(lines) == [80, 90, 100]
    assert len(lines) == 5


def test_a_history_taller_than_the_screen_keeps_its_header(programs):
    source = program("start(Console(history=50), total_steps=40, every_steps=1); steps(40)")
    lines = before_totals(Terminal(programs, lines=10).run(source))
    assert lines[0].split()[0] == "Step"
    assert steps_in(lines) == list(range(35, 41))


def test_a_shorter_line_leaves_no_old_characters(programs):
    source = program("""
        start(Console(style="line", history=1), total_steps=5000, every_steps=1)
        steps(1)
        profilekit.step(5000)
    """)
    assert before_totals(Terminal(programs).run(source)) == ["Step 5,000/5,000 | 100% | 200 us/step | ETA 0s"]


@REDRAWING
def test_nothing_that_the_program_prints_is_erased_or_garbled(programs, options):
    source = program(f"""
        logging.basicConfig(format="%(message)s")  # holds the stream from before the run
        start(Console({options}), total_steps=12, every_steps=1)
        for i in range(12):
            steps(1)
            print("out", i)
            print("err", i, file=sys.stderr)
            logging.warning("log %d\\nsecond line", i)
            print("saving", end="", flush=True)
            advance(5)
            with track("save"):
                pass
            print(" done")
            print("x" * 100)
    """)
    lines = before_totals(Terminal(programs, lines=12).run(source))
    expected = [
        line
        for i in range(12)
        for line in (f"out {i}", f"err {i}", f"log {i}", "second line", "saving done", "x" * 80, "x" * 20)
    ]
    assert lines[: len(expected)] == expected
    assert "12/12" in lines[-1]
    assert len(lines) - len(expected) == (1 if "bar" in options else 4)


@REDRAWING
def test_output_from_outside_python_survives(programs, options):
    source = program(f"""
        start(Console({options}), total_steps=6, every_steps=1)
        for i in range(3):
            steps(1)
            os.write(2, b"from C\\n")
            steps(1)
            subprocess.run(["echo", "from a shell"])
    """)
    assert Terminal(programs).run(source)[:6] == ["from C", "from a shell"] * 3


@REDRAWING
def test_a_forked_child_prints_normally(programs, options):
    source = program(f"""
        start(Console({options}), total_steps=6, every_steps=1)
        steps(3)
        if not os.fork():
            print("one", "two", "three", sep="\\n")
            sys.exit()
        os.wait()
        steps(3)
    """)
    lines = before_totals(Terminal(programs).run(source, env={"PYTHONWARNINGS": "ignore"}))
    assert lines[:3] == ["one", "two", "three"]
    assert len(lines) == (4 if "bar" in options else 7)


@REDRAWING
def test_threads_print_beside_a_redraw(programs, options):
    source = program(f"""
        start(Console({options}), total_steps=200, every_steps=1)
        thread = threading.Thread(target=lambda: [sys.stdout.write(f"line {{i}}\\n") for i in range(200)])
        thread.start()
        steps(200)
        thread.join()
    """)
    assert Terminal(programs).run(source)[:200] == [f"line {i}" for i in range(200)]


@pytest.mark.parametrize("options", ["style='rows'", "style='bar'", "history=2"])
def test_the_programs_own_nested_bars_stay_whole(programs, options):
    source = program(f"""
        from tqdm import tqdm
        start(Console({options}), total_steps=20, every_steps=2)
        form = dict(bar_format="{{desc}} {{n}} of {{total}}", mininterval=0)
        for epoch in tqdm(range(2), "outer", **form):
            for i in tqdm(range(10), "inner", leave=False, **form):
                steps(1)
                if (epoch, i) == (1, 5):
                    tqdm.write("a message")
                    steps(0)
                    sys.stdin.readline()
    """)
    terminal = Terminal(programs).start(source)
    during = terminal.wait_for("a message", "outer 1 of 2", "inner 5 of 10", "16/20")
    assert {"a message", "outer 1 of 2", "inner 5 of 10"} <= set(during)
    lines = before_totals(terminal.finish())
    assert [line for line in lines if not re.search(r"ETA|^ *\d+/20 ", line)] == ["a message", "outer 2 of 2"]
    assert not any(" of " in line for line in lines if "/20" in line)


@REDRAWING
def test_the_streams_are_given_back(programs, options):
    Terminal(programs).run(
        program(f"""
        console = Console({options})
        for run in range(2):
            start(console, total_steps=4, every_steps=1)
            steps(4)
            assert sys.stdout.write("abc\\n") == 4 and sys.stdout.isatty()
            profilekit.finish()
            assert sys.stderr is sys.__stderr__ and "write" not in {{**vars(sys.stderr), **vars(sys.stdout)}}
        """)
    )


def test_the_bar_shows_the_eta_and_the_latest_values(programs):
    source = program("start(Console(style='bar'), total_steps=100); steps(49); steps(1, loss=0.25); pause()")
    terminal = Terminal(programs).start(source)
    cursor_line, bar = terminal.wait_for("paused")
    assert cursor_line == "paused"
    assert re.fullmatch(r" 50%\|█+[▉-▏]? +\| 50/100, ETA 50s( ± \d+s)?, Loss 0.25, Samples/s 32.*", bar)
    assert re.match(r" 50%\|", before_totals(terminal.finish())[-1])


def test_each_epoch_leaves_its_bar_and_evaluation_has_a_second(programs):
    source = program("""
        start(Console(style="bar"), epochs=3, steps_per_epoch=10)
        steps(14)
        with track(Stat.EVAL):
            for batch in profilekit.iterate(range(8)):
                if batch == 3:
                    pause()
                advance(1)
        steps(16)
    """)
    terminal = Terminal(programs).start(source)
    first, _, second, evaluation = terminal.wait_for("paused")
    assert re.match(r"Epoch 1/3: 100%\|█+\| 10/10, ETA 20s", first)
    assert re.match(r"Epoch 2/3:  40%\|.*\| 4/10, ETA ", second)
    assert re.fullmatch(r"Eval:  50%\|█+ +\| 4/8", evaluation)
    lines = before_totals(terminal.finish())
    assert [line[:15] for line in lines] == [
        "Epoch 1/3: 100%",
        "paused",
        "Epoch 2/3: 100%",
        "Epoch 3/3: 100%",
    ]


def test_a_bar_with_no_total_on_an_ascii_terminal(programs):
    source = program("start(Console(style='bar', show='loss')); steps(7)")
    lines = before_totals(Terminal(programs).run(source, env={"PYTHONIOENCODING": "ascii"}))
    assert lines == ["Step 7, ETA N/A, Loss 0.5, 1.00 s/step, Elapsed 7s"]


def test_a_bar_on_an_ascii_terminal(programs):
    source = program("start(Console(style='bar'), total_steps=8); steps(8)")
    (bar,) = before_totals(Terminal(programs).run(source, env={"PYTHONIOENCODING": "ascii"}))
    assert re.match(r"100%\|#+\| 8/8, ETA 0s", bar)


def test_a_dumb_terminal_gets_rows(programs):
    terminal = Terminal(programs)
    source = program("start(total_steps=20, every_steps=10); steps(20)")
    assert steps_in(terminal.run(source, env={"TERM": "dumb", "PROFILEKIT_STYLE": "bar"})) == [10, 20]
    assert b"\x1b" not in terminal.raw


def test_a_second_console_prints_above_the_bar(programs):
    source = program("""
        outputs = [Console(style="bar"), Console("stdout", history=1)]
        profilekit.start(clock=lambda: now, outputs=outputs, total_steps=30, every_steps=10)
        steps(25)
        pause()
    """)
    terminal = Terminal(programs).start(source)
    lines = terminal.wait_for("paused")
    assert steps_in(lines) == [10, 20]
    assert [line[:5] for line in lines[3:]] == ["pause", " 83%|"]
    terminal.finish()


@REDRAWING
def test_a_traceback_and_the_totals_are_whole(programs, options):
    source = program(
        f"start(Console({options}), total_steps=9, every_steps=1); steps(5); raise OSError('full')"
    )
    lines = before_totals(Terminal(programs).start(source).finish(status=1))
    assert lines[0] == "Traceback (most recent call last):"
    assert "OSError: full" in lines
    assert "5/9" in lines[-1]


@pytest.mark.parametrize("options", ["style='rows'", "style='bar'"])
def test_sigterm_gives_totals_while_another_thread_holds_the_lock_of_tqdm(programs, options):
    source = program(f"""
        from tqdm import tqdm
        bar = tqdm(total=3, bar_format="own bar")
        start(Console({options}), total_steps=9)
        steps(5)
        holder = threading.Thread(target=tqdm.get_lock().acquire)
        holder.start()
        holder.join()
        pause()
    """)
    terminal = Terminal(programs).start(source)
    terminal.wait_for("paused")
    terminal.process.terminate()
    terminal.wait_for("SIGTERM at step 5/9", "Untracked")
    terminal.process.wait()
    terminal.finish(status=-signal.SIGTERM)


def test_sigterm_gives_totals_while_the_program_is_frozen_inside_a_print(programs):
    source = program("""
        import ctypes
        def freeze(text):
            os.write(1, b"paused")
            mutex = ctypes.create_string_buffer(128)
            for _ in range(2):
                ctypes.CDLL(None).pthread_mutex_lock(mutex)
        sys.stdout.write = freeze
        start(Console(style="bar"), total_steps=9)
        steps(5)
        print("never seen")
    """)
    terminal = Terminal(programs).start(source)
    terminal.wait_for("paused")
    terminal.process.terminate()
    lines = terminal.finish(status=-signal.SIGTERM)
    assert [line[:5] for line in before_totals(lines)] == ["pause", " 55%|"]
    assert any(line.startswith("Untracked") for line in lines)


def test_totals_on_request_go_above_a_bar_that_carries_on(programs):
    source = program("""
        start(Console(style="bar"), total_steps=9, dump_signal="SIGUSR1")
        steps(5)
        pause()
        steps(4)
    """)
    terminal = Terminal(programs).start(source)
    terminal.wait_for("paused")
    terminal.process.send_signal(signal.SIGUSR1)
    terminal.wait_for("SIGUSR1 at step 5/9", "Untracked")
    marks = [line[:16] for line in terminal.finish() if "%|" in line or "profilekit" in line]
    assert marks == ["profilekit: SIGU", "100%|" + "█" * 11, "profilekit: exit"]


def test_a_profiler_that_is_never_finished_leaves_the_cursor_below_its_rows(programs):
    terminal = Terminal(programs)
    lines = terminal.run(
        program("""
        profiler = profilekit.Profiler(outputs=[Console(history=2)], total_steps=9, every_steps=1)
        for _ in range(5):
            profiler.step()
        """)
    )
    assert steps_in(lines) == [4, 5]
    assert terminal.cursor_line == len(lines) == 3
