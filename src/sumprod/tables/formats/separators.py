"""What separates the cells of delimited text."""

import re

import numpy as np

from sumprod.jit import kernel
from sumprod.tables.layout.records import usual_width

SPACES = " "  # the separator that stands for any run of spaces and tabs

_SEPARATORS = ("\t", ";", "|", SPACES, ",")  # a tie goes to the one that is rarer inside a cell
_NO_SEPARATOR = "\x1f"
_SHORT_ROW = 0.99  # what a row that omits its last cells counts for, so that rows of one length win a tie
_SPACE, _TAB, _LINE_FEED, _RETURN, _QUOTE = b' \t\n\r"'
_ONE_COLUMN_WITH_DECIMAL_COMMAS = re.compile(r"[^\d\s,;][^,;\r\n]*+([\r\n]+-?\d+(,\d+)? *+)++\s*")
_ALIGNED_NUMBERS = re.compile(r"\d\.?  +-?\d")
_SPACED_NUMBERS = re.compile(r"(?<!\S)-?[\d.]+[ \t]+-?[\d.]+(?!\S)")


def find_separator(head: str) -> str:
    """Return the separator that gives the most of some first rows the same number of cells."""
    if _ONE_COLUMN_WITH_DECIMAL_COMMAS.fullmatch(head):
        return ";"
    shares = {separator: _regularity(head, separator) for separator in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    if best == "\t" and shares[SPACES] == shares[best] and _ALIGNED_NUMBERS.search(head):
        return SPACES  # columns of numbers, of which one ends in a tab
    return best if shares[best] else _NO_SEPARATOR


def _regularity(head: str, separator: str) -> float:
    """Return the share of rows that have the usual number of cells, or 0 if the separator cannot be the right one."""
    if separator not in head:
        return 0.0
    # Emptied of what is in quotes, a line has one more cell than it has separators.
    emptied = re.sub(r'(?<![^\s,;|])(?:"[^"]*")+', '""', head) if '"' in head else head
    lines = re.split(r"[\r\n]+", emptied.strip("\r\n"))
    widths = [len(line.split()) if separator == SPACES else line.count(separator) + 1 for line in lines]
    if 2 * widths.count(1) > len(widths):
        return 0.0
    share = widths.count(usual_width(widths)) / len(widths)
    if separator != SPACES:
        if share >= _SHORT_ROW:
            return share
        header_width = next(width for width in widths if width > 1)
        fitting = [separator in line and line.rstrip(separator).count(separator) < header_width for line in lines]
        return max(share, _SHORT_ROW * sum(fitting) / len(lines))
    # Cells hold spaces all the time, so spaces separate only regular rows or numbers, and only if nothing else does.
    head = re.sub(r"(?<!\S)-?\d+,\d+(?!\S)", "0", head)
    is_likely = (widths[0] > 1 and share >= 0.8) or _SPACED_NUMBERS.search(head)
    return share if is_likely and not any(_regularity(head, mark) for mark in ";|,") else 0.0


def with_tabs(text: bytes) -> bytes:
    """Return text with one tab for each run of spaces and tabs between two cells."""
    copy = np.empty(len(text), np.uint8)
    length = _copy_with_tabs(np.frombuffer(text, np.uint8), copy)
    return copy[:length].tobytes()


@kernel
def _copy_with_tabs(letters: np.ndarray, copy: np.ndarray) -> int:
    length = 0
    is_quoted = False
    is_in_line = False  # whether a cell of this line has begun
    owes_tab = False
    for letter in letters:
        if not is_quoted and letter in (_SPACE, _TAB):
            owes_tab = is_in_line
            continue
        is_in_line = letter not in (_LINE_FEED, _RETURN)
        if owes_tab and is_in_line:
            copy[length] = _TAB
            length += 1
        copy[length] = letter
        length += 1
        owes_tab = False
        is_quoted = is_quoted != (letter == _QUOTE)
    return length
