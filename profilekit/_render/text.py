"""Making users' text safe to print, and fitting it to a width."""

from __future__ import annotations

import unicodedata

from wcwidth import wcswidth

from .._data.keys import Path

# Controls, surrogates, and line and paragraph separators; then the marks that reorder a line.
_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_BIDI_OVERRIDES = {chr(code) for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}


def printable(text: str, encoding: str = "utf-8") -> str:
    """One line with no control codes, in characters that the encoding has; the rest are escaped."""
    if not text.isprintable():
        text = "".join(
            ascii(char)[1:-1]
            if unicodedata.category(char) in _UNSAFE_CATEGORIES or char in _BIDI_OVERRIDES
            else char
            for char in text
        )
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def width(text: str) -> int:
    """The width of the text in terminal columns."""
    if text.isascii():
        return len(text)
    return max(0, wcswidth(text))


def shorten(text: str, columns: int) -> str:
    """Fit the text by cutting its middle, since labels tend to differ at their ends."""
    keep = min(len(text), max(columns, 5))
    shortened = text
    while width(shortened) > max(columns, 5):
        keep -= 1
        head = (keep - 1) // 2
        shortened = f"{text[:head]}..{text[len(text) - (keep - 1 - head) :]}"
    return shortened


def path_label(path: Path) -> str:
    return " > ".join(key.label for key in path)
