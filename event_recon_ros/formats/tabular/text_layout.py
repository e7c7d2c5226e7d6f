"""Detects the header, separator and column types of a text file from its first lines."""

import re
import statistics
from dataclasses import dataclass
from itertools import pairwise

from event_recon_ros.errors import InputError
from event_recon_ros.formats.tables import (
    COMMENT_PATTERN,
    detect_separator,
    parse_number,
    split_fields,
    split_header,
)
from event_recon_ros.formats.tabular.roles import ROLES, find_named_columns, get_role

_DIGIT_OF_BOOLEAN = {"true": "1", "on": "1", "false": "0", "off": "0"}
_SAMPLE_LINE_COUNT = 200
# E2VID writes a line "640 480", and Metavision "%geometry:640,480".
_SIZE_LINE_PATTERN = re.compile(
    r'^[#% "]*(?:geometry[\s:=]*)?(\d+)[ \t,;x"]+(\d+)[\s,;"]*$', re.MULTILINE
)


@dataclass(frozen=True)
class TextLayout:
    """`names` and the Arrow `types` have one entry per column. `size` is (width, height).

    `delimited_count` is the number of fields per row including trailing empty ones.
    `is_camera_export` marks the headers of Metavision and Faery, which write microseconds.
    """

    data_offset: int
    separator: str
    delimited_count: int
    mean_row_bytes: float
    header: list[str]
    names: list[str]
    types: list[str]
    size: tuple[int, int] | None
    is_camera_export: bool


def split_row(line: str, separator: str | None = None) -> list[str]:
    """`split_fields`, with boolean words replaced by 1 and 0."""
    return [_DIGIT_OF_BOOLEAN.get(field.lower(), field) for field in split_fields(line, separator)]


def detect_layout(head: bytes) -> TextLayout:
    """Return the layout of the file that starts with `head`."""
    raw_lines = head.splitlines(keepends=True)
    lines = [line.decode("utf-8-sig", "replace") for line in raw_lines]
    header: list[str] = []
    for start, line in enumerate(lines):  # noqa: B007
        if _is_data_row(line, header):
            break
        if find_named_columns(names := split_header(line)):
            header = names
    else:
        raise InputError("no row near its start holds the four numbers of an event, as UTF-8 text")
    body = [
        line
        for line in (lines[start:-1] or lines[start:])[:_SAMPLE_LINE_COUNT]
        if _is_data_row(line, header)
    ]
    separator = statistics.mode(map(detect_separator, body))
    rows = [split_fields(COMMENT_PATTERN.sub("", line), separator) for line in body]
    names = _align_header(header, rows, separator)
    columns = ([row[index] for row in rows if index < len(row)] for index in range(len(names)))
    preamble = "\n".join(line.strip().lower() for line in lines[:start])
    return TextLayout(
        data_offset=sum(map(len, raw_lines[:start])),
        separator=separator,
        delimited_count=max(len(names), len(body[-1].split(separator)))
        if separator != " "
        else len(names),
        mean_row_bytes=statistics.fmean(map(len, body)),
        header=header,
        names=names,
        types=list(map(_select_arrow_type, columns)),
        size=_parse_size(preamble),
        is_camera_export=bool(re.search(r"geometry\W+\d|x@\d", preamble)),
    )


def _parse_size(preamble: str) -> tuple[int, int] | None:
    if match := _SIZE_LINE_PATTERN.search(preamble):
        return int(match[1]), int(match[2])
    # Faery names its columns x@640 and y@480.
    width, height = (
        re.search(rf"\b(?:{axis}@|{side}[ :=]+)(\d+)", preamble)
        for axis, side in (("x", "width"), ("y", "height"))
    )
    return (int(width[1]), int(height[1])) if width and height else None


def _is_data_row(line: str, header: list[str]) -> bool:
    """A row with one damaged cell counts too, so that it is reported and not skipped as a title."""
    if COMMENT_PATTERN.match(line.lstrip()):
        return False
    fields = split_row(line)
    number_count = sum(parse_number(field) is not None for field in fields)
    return number_count >= len(ROLES) - 1 and (bool(header) or number_count >= len(fields) - 2)


def _align_header(header: list[str], rows: list[list[str]], separator: str) -> list[str]:
    field_count = statistics.mode(map(len, rows))
    if not header:
        return [""] * max(field_count, len(ROLES))
    # R omits the name of the row index column.
    indices = [int(row[0]) for row in rows if row and row[0].isdecimal()]
    if len(header) == field_count - 1 and {b - a for a, b in pairwise(indices)} == {1}:
        return ["", *header]
    if separator == " " and len(header) > field_count == len(ROLES):  # "# columns: t x y p"
        header = [name for name in header if get_role(name)]
    return header if len(header) >= field_count else [""] * field_count


def _select_arrow_type(fields: list[str]) -> str:
    if all(field.lower() in ("true", "false") for field in fields):
        return "bool"
    return "int64" if all(field.lstrip("+-").isdecimal() for field in fields) else "float64"
