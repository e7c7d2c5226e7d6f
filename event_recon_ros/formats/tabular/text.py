"""A delimited text file as a table of columns."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow
from pyarrow import csv

from event_recon_ros.errors import InputError
from event_recon_ros.formats.containers.compression import is_compressed, open_decompressed
from event_recon_ros.formats.tables import (
    COMMENT_PATTERN,
    MAX_LINE_BYTES,
    parse_number,
    split_fields,
    split_header,
)
from event_recon_ros.formats.tabular.table import ColumnTable
from event_recon_ros.formats.tabular.text_layout import detect_layout, split_row
from event_recon_ros.formats.truncation import describe_corruption, is_padding, warn_truncated_file

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_TYPICAL_COMPRESSION_RATIO = 3


class TextTable(ColumnTable):
    """UTF-8 text with one row per line, optionally compressed. See also `TextLayout`."""

    def __init__(self, path: Path) -> None:
        self._path, self._has_warned = path, False
        with open_decompressed(path) as file:
            self._layout = layout = detect_layout(self._read_bytes(file, _HEAD_BYTES))
        self.names, self.size = layout.names, layout.size
        data_bytes = path.stat().st_size - layout.data_offset
        self.block_count = 1 if is_compressed(path) else -(-data_bytes // _BLOCK_BYTES)
        self.can_seek, self.is_camera_export = not is_compressed(path), layout.is_camera_export
        ratio = _TYPICAL_COMPRESSION_RATIO if is_compressed(path) else 1
        self.row_count = round(ratio * data_bytes / layout.mean_row_bytes)

    def read_blocks(self, indices: Sequence[int], first_block: int) -> Iterator[list[np.ndarray]]:
        with open_decompressed(self._path) as file:
            offset = file.seek(self._layout.data_offset + first_block * _BLOCK_BYTES)
            if first_block:
                offset += re.match(rb"[^\r\n]*", file.read(MAX_LINE_BYTES)).end()  # type: ignore[union-attr]
                file.seek(offset)
            rest = b""
            while block := self._read_bytes(file, _BLOCK_BYTES):
                block, nul, padding = (rest + block).partition(b"\0")
                end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
                rest = block[end:]
                if len(rest) > MAX_LINE_BYTES:
                    raise InputError("it has a line over the limit of 1 MiB")
                yield self._parse_block(block[:end], indices, offset)
                offset += end
                if nul:  # a power loss can leave NUL bytes after the last row
                    if padding.strip(b"\0") or not is_padding(file):
                        raise InputError(describe_corruption(self._path))
                    self._warn_truncated()
            try:
                yield self._parse_block(rest, indices, offset)
            except InputError:
                self._warn_truncated()

    def _read_bytes(self, file: IO[bytes], count: int) -> bytes:
        """Unlike `read`, this keeps what precedes the end of a truncated compressed stream."""
        parts = []
        try:
            while count and (part := file.read1(count)):  # type: ignore[attr-defined]
                parts.append(part)
                count -= len(part)
        except EOFError:
            self._warn_truncated()
        return b"".join(parts)

    def _warn_truncated(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_truncated_file(self._path)

    def _parse_block(self, block: bytes, indices: Sequence[int], offset: int) -> list[np.ndarray]:
        layout = self._layout
        types = {index: layout.types[index] for index in indices}
        try:
            return _parse_csv(block, layout.separator, layout.delimited_count, types)
        except pyarrow.ArrowInvalid:
            pass
        try:
            if layout.separator == " ":  # aligned columns are common enough for a faster path
                lines = map(b" ".join, map(bytes.split, block.splitlines()))
                return _parse_csv(b"\n".join(lines), " ", len(self.names), types)
        except pyarrow.ArrowInvalid:
            pass
        rows = list(self._split_irregular_rows(block, indices, offset))
        return [_to_array(fields) for fields in zip(*rows, strict=True)] or [
            np.empty(0, np.int64) for _ in indices
        ]

    def _split_irregular_rows(
        self, block: bytes, indices: Sequence[int], offset: int
    ) -> Iterator[list[str]]:
        """Handle comments, empty rows, repeated headers and mixed number formats."""
        layout = self._layout
        for line_index, raw_line in enumerate(block.splitlines()):
            line = COMMENT_PATTERN.sub("", raw_line.decode("utf-8-sig", "replace"))
            fields = split_row(line, layout.separator)
            # Only a delimited row keeps its columns aligned when trailing cells are empty.
            min_count = len(self.names) if layout.separator == " " else max(indices) + 1
            if not min_count <= len(fields) <= len(self.names):
                fields, min_count = split_row(line), len(self.names)
            selected = [fields[index] for index in indices if index < len(fields)]
            is_complete = min_count <= len(fields) <= len(self.names)
            if is_complete and None not in map(parse_number, selected):
                yield selected
            elif split_fields(line) and split_header(line) != layout.header:
                raise InputError(
                    f"line {self._count_lines(offset) + line_index + 1}, '{line.strip()[:80]}', "
                    f"is not {len(self.names)} numbers without thousands separators or units"
                )

    def _count_lines(self, end_offset: int) -> int:
        count, previous = 0, b""
        with open_decompressed(self._path) as file:
            sizes = (
                min(_BLOCK_BYTES, end_offset - at) for at in range(0, end_offset, _BLOCK_BYTES)
            )
            for block in map(file.read, sizes):
                crlf_count = (previous[-1:] + block).count(b"\r\n")
                count += block.count(b"\n") + block.count(b"\r") - crlf_count
                previous = block
        return count


def _parse_csv(
    block: bytes, separator: str, field_count: int, types: dict[int, str]
) -> list[np.ndarray]:
    names = list(map(str, types))
    table = csv.read_csv(
        pyarrow.py_buffer(block),
        csv.ReadOptions(
            column_names=list(map(str, range(field_count))),
            use_threads=False,
            block_size=4 * _BLOCK_BYTES,
        ),
        csv.ParseOptions(delimiter=separator),
        csv.ConvertOptions(
            column_types=dict(zip(names, types.values(), strict=True)),
            include_columns=names,
            null_values=[],
            decimal_point="," if separator != "," and b"," in block else ".",
        ),
    )
    columns = [table[name].to_numpy() for name in names]
    if any(column.dtype.kind == "f" and not np.isfinite(column).all() for column in columns):
        raise pyarrow.ArrowInvalid("a value is not finite")
    return columns


def _to_array(fields: Sequence[str]) -> np.ndarray:
    try:
        return np.array(fields, np.int64)
    except (ValueError, OverflowError):
        return np.array([float(parse_number(field) or 0) for field in fields])
