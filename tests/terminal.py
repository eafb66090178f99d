"""A real pseudo-terminal, and what a person would see on it."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

import pytest


class Terminal:
    def __init__(self, programs, columns=80, lines=24):
        pyte = pytest.importorskip("pyte")
        self._programs = programs
        self._screen = pyte.HistoryScreen(columns, lines, history=10_000)
        self._emulator = pyte.ByteStream(self._screen)
        self._size = struct.pack("HHHH", lines, columns, 0, 0)
        self.raw = b""

    def start(self, source, *args, env=None):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, self._size)
        env = {"TERM": "xterm", "PYTHONIOENCODING": "utf-8", **(env or {})}
        self.process = self._programs.start(
            source, *args, env=env, stdin=subprocess.PIPE, stdout=slave, stderr=slave
        )
        os.close(slave)
        return self

    def run(self, source, *args, env=None):
        return self.start(source, *args, env=env).finish()

    def wait_for(self, *texts):
        while not all(text in "\n".join(self.lines) for text in texts):
            assert self._read(), "\n".join(self.lines)
        return self.lines

    def finish(self, status=0):
        """Lets a program that waits on its standard input go on, and returns all that is left to see."""
        self.process.stdin.close()
        while self._read():
            pass
        os.close(self._master)
        assert self.process.wait() == status, "\n".join(self.lines)
        return self.lines

    @property
    def cursor_line(self):
        return len(self._screen.history.top) + self._screen.cursor.y

    @property
    def lines(self):
        """The scrollback, then the screen."""
        screen = self._screen
        rows = [*screen.history.top, *(screen.buffer[y] for y in range(screen.lines))]
        lines = ("".join(row[x].data for x in range(screen.columns)).rstrip() for row in rows)
        return "\n".join(lines).rstrip("\n").split("\n")

    def _read(self):
        assert select.select([self._master], [], [], 120)[0], "\n".join(self.lines)
        try:
            data = os.read(self._master, 65536)
        except OSError:  # how Linux says that the other end has closed
            return False
        self.raw += data
        self._emulator.feed(data)
        return bool(data)
