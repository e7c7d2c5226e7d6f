"""Delimited text: field splitting, and small numeric tables such as poses and frame times."""

import csv
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import NamedTuple

from event_recon_ros.errors import InputError

MAX_LINE_BYTES = 1 << 20
# A spreadsheet's #DIV/0! or #N/A is a damaged cell, not a comment.
COMMENT_PATTERN = re.compile(r"(?:%|#(?![A-Z/0]+[!?]|N/A))[^\r\n]*")
_SPACED_NUMBERS_PATTERN = re.compile(r"[-+\d.,eE]*[\d.](\s+[-+\d.][-+\d.,eE]*(?<!,))+[\s,;]*")
_DIGIT_GROUPS_PATTERN = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_BRACKETED_UNIT_PATTERN = re.compile(r"\s*[(\[]([^)\],;]*)[)\]]")


class Row(NamedTuple):
    """The fields of one line. `is_terminated` is false for a last line without a line ending."""

    line_number: int
    fields: list[str]
    is_terminated: bool


def detect_separator(line: str) -> str:
    """Return the field separator of `line`. A space stands for any run of whitespace."""
    line = line.strip()
    if "\t" not in line and _SPACED_NUMBERS_PATTERN.fullmatch(line):
        return " "
    return next((separator for separator in ";\t," if separator in line), " ")


def split_fields(line: str, separator: str | None = None) -> list[str]:
    """Return the unquoted fields of `line`, without trailing empty ones.

    A decimal comma becomes a point. In a comma-separated line, "3,811" is left unchanged, and so
    is not a number: its comma may also be a thousands separator.
    """
    separator = separator or detect_separator(line)
    line = line.rstrip("\r\n\0 \t,;")
    if separator == " ":
        fields = line.split()
    elif '"' in line and len(line) < csv.field_size_limit() and "\0" not in line:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        fields = line.split(separator)
    fields = [field.strip().strip("\"'") for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return [
        field
        if separator == "," and _DIGIT_GROUPS_PATTERN.fullmatch(field)
        else field.replace(",", ".")
        for field in fields
    ]


def split_header(line: str) -> list[str]:
    """Return the column names of a header or comment line. `t [ms]` becomes `t_ms`."""
    return split_fields(_BRACKETED_UNIT_PATTERN.sub(r"_\1", line.lstrip("#%/ ")))


def parse_number(field: str) -> Decimal | None:
    """Return a finite number or None. A float cannot hold epoch seconds to the nanosecond."""
    try:
        number = Decimal(field)
    except InvalidOperation:
        return None
    return number if number.is_finite() and number.adjusted() < 30 else None


def read_preamble(path: Path) -> Iterator[str]:
    """Yield the title, comment and header lines that precede the first data row."""
    for line in _read_lines(path):
        if _is_data_row(split_fields(line)):
            break
        yield line


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the data rows, skipping the preamble, comments, empty rows and repeated headers."""
    preamble: list[str] = []
    has_data = False
    for line_number, line in enumerate(_read_lines(path), 1):
        fields = split_fields(COMMENT_PATTERN.sub("", line))
        if not fields or line in preamble:
            continue
        has_data = has_data or _is_data_row(fields)
        if has_data:
            yield Row(line_number, fields, line.endswith("\n"))
        else:
            preamble = [*preamble[-8:], line]
    if preamble and not has_data:
        raise InputError(f"{path} has no row of numbers in UTF-8 text")


def parse_row(path: Path, row: Row, names: list[str]) -> list[Decimal]:
    """Return one number for each of `names`, or raise an error that quotes the row."""
    numbers = [number for field in row.fields if (number := parse_number(field)) is not None]
    if not len(numbers) == len(row.fields) == len(names):
        raise InputError(
            f"{path}, line {row.line_number}: expected {' '.join(names)}, "
            f"not '{' '.join(row.fields)[:120]}'"
        )
    return numbers


def _is_data_row(fields: list[str]) -> bool:
    """A row with a damaged cell is still mostly numbers, and a title is not."""
    if not fields or COMMENT_PATTERN.match(fields[0]):
        return False
    number_count = sum(parse_number(field) is not None for field in fields)
    is_first_numeric = parse_number(fields[0]) is not None
    return 2 * number_count + is_first_numeric > len(fields) and number_count + is_first_numeric > 1


def _read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in iter(partial(file.readline, MAX_LINE_BYTES), ""):
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"{path} has a line over the limit of 1 MiB")
            yield line
