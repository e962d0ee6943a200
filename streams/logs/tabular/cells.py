"""Ids and numbers, as databases and spreadsheets write them in cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

from streams.logs.errors import Ambiguous, BadRow, quoted

ABSENT = frozenset({"", "NULL", "null", "\\N", "None", "<NA>"})
_ABSENT_IDS = ABSENT | {"NaN", "nan", "N/A", "n/a", "#N/A"}
_EXACT_IN_A_FLOAT = 2**53
_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9][0-9]{0,255}))[.,]0+")
_EXPONENT = re.compile(r"-?[0-9]([.,][0-9]+[eE][+-]?|[eE]\+)[0-9]+")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}([,\u00a0\u202f][0-9]{3})+(\.0+)?")
_SPREADSHEET_ERROR = re.compile(r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|#+)")

_TWO_READINGS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NUMBER_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])"
        rf"([0-9]*|[1-9][0-9]{{0,2}}([{grouping} '\u00a0\u202f][0-9]{{3}})+)"
        rf"([{mark}][0-9]*)?([eE][+-]?[0-9]+)?"
    )
    for mark, grouping in (".,", ",.")
}
_TO_PLAIN = {
    mark: str.maketrans(mark, ".", f"{grouping} '\u00a0\u202f") for mark, grouping in (".,", ",.")
}


def read_id(field: str, text: str) -> str | None:
    """Return the id in a cell, or None where there is none. Refuse one that has lost digits."""
    if text.isdigit():
        return text if text.isascii() else unicodedata.normalize("NFKC", text)
    if text in _ABSENT_IDS:
        return None
    if _GROUPED.fullmatch(text):
        raise BadRow(f"{field}: {quoted(text)} has thousands separators; export ids as text")
    whole = _WHOLE_WITH_POINT.fullmatch(text)
    if whole and not _may_be_rounded(int(whole[1])):
        return whole[1]
    if whole or _EXPONENT.fullmatch(text):
        raise BadRow(f"{field}: {quoted(text)} was rounded and has lost digits; export ids as text")
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise BadRow(f"{field}: {quoted(text)} is a spreadsheet's error, not an id")
    return text


def _may_be_rounded(number: int) -> bool:
    """Tell whether a float that had no room for all of an id's digits could print as this."""
    if abs(number) < _EXACT_IN_A_FLOAT:
        return False
    near = float(number)
    return number in (int(near), Decimal(repr(near)), Decimal(f"{near:.17g}"))


class NumberReader:
    """Reads one file's numbers, all with the same decimal mark.

    The mark is the one given, else the one that most of the first cells prove, else the first
    that a later cell proves. `1,234` proves nothing. Nor does `1.234`, though it is only in
    doubt where decimal commas are at home: in a file with semicolons.
    """

    def __init__(self, mark: str | None, sample: Iterable[str], semicolons: bool) -> None:
        votes = Counter(filter(None, map(_proven_mark, sample)))
        self._mark = mark or max(votes, key=votes.__getitem__, default=None)
        self._semicolons = semicolons

    def read(self, field: str, text: str) -> float | None:
        """Return the number in a cell, or None where there is none."""
        if text in ABSENT or text == "NA":
            return None
        mark = self._mark or self._settle_mark(field, text)
        if len(text) < 20 and text.replace(mark, "", 1).isdecimal():  # the usual case, quickly
            return float(text.replace(",", "."))
        if _NUMBER_WITH_MARK[mark].fullmatch(text):
            number = float(text.translate(_TO_PLAIN[mark]))
            if abs(number) != float("inf"):
                return number
        elif _proven_mark(text):
            raise BadRow(f"{field}: {quoted(text)} does not use this file's decimal mark, {mark!r}")
        raise BadRow(f"{field}: {quoted(text)} is not a finite number")

    def _settle_mark(self, field: str, text: str) -> str:
        if text.isdecimal():
            return "."
        if _TWO_READINGS.fullmatch(text):
            if "," in text or self._semicolons:
                raise Ambiguous(
                    f"{field} {quoted(text)} may have a decimal mark or a thousands separator. "
                    "Say which with --decimal point or --decimal comma."
                )
            self._mark = "."
        else:
            self._mark = _proven_mark(text)
        return self._mark or "."


def _proven_mark(text: str) -> str | None:
    marks = [mark for mark, number in _NUMBER_WITH_MARK.items() if number.fullmatch(text)]
    return marks[0] if len(marks) == 1 else None
