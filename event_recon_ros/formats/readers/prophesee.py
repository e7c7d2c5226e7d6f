"""Prophesee's RAW and DAT files."""

import copy
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.evt2 import Evt2Decoder, Evt21Decoder
from event_recon_ros.formats.codecs.evt3 import Evt3Decoder
from event_recon_ros.formats.codecs.evt4 import Evt4Decoder
from event_recon_ros.formats.readers.columns import ColumnRecording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.tabular.table import IndexedTable
from event_recon_ros.formats.truncation import warn_truncated_file
from event_recon_ros.recording_options import RecordingOptions

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 18
_DAT_EVENT = np.dtype([("t", "<u4"), ("fields", "<u4")])
_DAT_EVENT_TYPES = (b"\x00\x08", b"\x0c\x08")
_DAT_STRIDE = 1 << 16
_DECODER_OF_VERSION: dict[str, type[Evt2Decoder | Evt3Decoder]] = {
    "2.0": Evt2Decoder,
    "3.0": Evt3Decoder,
    "4.0": Evt4Decoder,
}
# Older headers imply the sensor size and the encoding by `system_ID` alone.
_SYSTEMS = {
    **dict.fromkeys((21, 23, 25, 28, 29, 33, 34, 35, 41), ((640, 480), "2.0")),
    40: ((640, 480), "3.0"),
    **dict.fromkeys((26, 31, 39), ((1280, 720), "2.0")),
    **dict.fromkeys((30, 46, 48, 49, 50), ((1280, 720), "3.0")),
}


class RawRecording(Recording):
    """A RAW file in EVT 2.0, 2.1, 3.0 or 4.0."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        self._file = path
        header, self._offset = _read_header(path)
        size, version = _look_up_system(header)
        if stated := re.search(r"^(?:evt |format evt)(\d)\.?(\d?)", header, re.MULTILINE):
            version = f"{stated[1]}.{stated[2] or 0}"
        self._initial_decoder: Evt2Decoder | Evt3Decoder
        if version == "2.1":
            words = self._read_words(self._offset, Evt21Decoder.word_dtype)
            self._initial_decoder = Evt21Decoder(words)
        elif version in _DECODER_OF_VERSION:
            self._initial_decoder = _DECODER_OF_VERSION[version]()
        else:
            raise InputError(
                f"{path}: its header names {f'EVT {version}' if version else 'no encoding'}, "
                "and a RAW file must be EVT 2.0, 2.1, 3.0 or 4.0"
            )
        self._end = path.stat().st_size
        if (self._end - self._offset) % np.dtype(self._initial_decoder.word_dtype).itemsize:
            warn_truncated_file(path)
        super().__init__(path, options, _parse_stated_size(header) or size)

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        return (events for events, _ in self._decode_blocks(from_ns))

    def _read_triggers(self, from_ns: int | None) -> Iterator[int]:
        return (t_ns for _, triggers_ns in self._decode_blocks(from_ns) for t_ns in triggers_ns)

    def _decode_blocks(self, from_ns: int | None) -> Iterator[tuple[Events, list[int]]]:
        decoder, start = self._seek_decoder(from_ns or 0)
        for offset in range(start, self._end, _BLOCK_BYTES):
            yield decoder.decode(self._read_words(offset, decoder.word_dtype))

    def _seek_decoder(self, t_ns: int) -> tuple[Evt2Decoder | Evt3Decoder, int]:
        """Return the decoder and offset one block before `t_ns`, which lets it resynchronize."""
        resume_point = copy.deepcopy(self._initial_decoder), self._offset
        decoder = copy.deepcopy(self._initial_decoder)
        for offset in range(self._offset, self._end, _BLOCK_BYTES):
            before = copy.deepcopy(decoder)
            decoder.advance_timestamp(self._read_words(offset, decoder.word_dtype))
            if decoder.now_ns >= t_ns:
                break
            resume_point = before, offset
        return resume_point

    def _read_words(self, offset: int, word_dtype: str) -> np.ndarray:
        return np.fromfile(
            self._file, word_dtype, _BLOCK_BYTES // np.dtype(word_dtype).itemsize, offset=offset
        )


def open_dat(path: Path, options: RecordingOptions) -> Recording:
    """Open a DAT file of version 2."""
    header, offset = _read_header(path)
    event_type = np.fromfile(path, "u1", 2, offset=offset).tobytes()
    if "version 2" not in header or event_type not in _DAT_EVENT_TYPES:
        raise InputError(f"{path} is not a Prophesee DAT file of version 2 that holds events")
    table, size = _DatTable(path, offset + len(event_type)), _parse_stated_size(header)
    return ColumnRecording(path, options, table, size, time_unit="us", may_be_unsorted=False)


class _DatTable(IndexedTable):
    def __init__(self, path: Path, offset: int) -> None:
        self._file, self._offset = path, offset
        count, extra_bytes = divmod(path.stat().st_size - offset, _DAT_EVENT.itemsize)
        if extra_bytes:
            warn_truncated_file(path)
        # The 32-bit times wrap every 71 minutes, so sparse samples suffice to unwrap them.
        with path.open("rb") as file:
            samples = []
            for index in range(0, count, _DAT_STRIDE):
                file.seek(self._offset + index * _DAT_EVENT.itemsize)
                samples.append(int.from_bytes(file.read(4), "little"))
        self._anchors_us = np.unwrap(np.array(samples, np.int64), period=2**32)
        super().__init__(["t", "x", "y", "p"], count)

    def read_rows(self, start: int, stop: int) -> Sequence[np.ndarray]:
        offset = self._offset + start * _DAT_EVENT.itemsize
        records = np.fromfile(self._file, _DAT_EVENT, stop - start, offset=offset)
        anchor_us, fields = int(self._anchors_us[start // _DAT_STRIDE]), records["fields"]
        since_us = (records["t"] - np.uint32(anchor_us % 2**32)).view(np.int32).astype(np.int64)
        x, y = ((bits & 0x3FFF).astype(np.uint16) for bits in (fields, fields >> 14))
        return anchor_us + since_us, x, y, (fields >> 28).astype(np.int8)


def _read_header(path: Path) -> tuple[str, int]:
    """Return the header's lines in lower case without `% `, and its length in bytes."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    lines: list[str] = []
    offset = 0
    while lines[-1:] != ["end"] and (line := re.match(rb"% ([^\0-\x08\n]*)\n", head[offset:])):
        lines.append(line[1].decode(errors="replace").strip().lower())
        offset += line.end()
    return "\n".join(lines), offset


def _look_up_system(header: str) -> tuple[tuple[int, int] | None, str]:
    """Return the size and EVT version of the header's `system_ID`. Integrators reuse the IDs."""
    system_id = re.search(r"^system_id (\d+)$", header, re.MULTILINE)
    integrator = re.search(r"^(?:camera_)?integrator_name (.*)", header, re.MULTILINE)
    if not system_id or (integrator and integrator[1] != "prophesee"):
        return None, ""
    return _SYSTEMS.get(int(system_id[1]), (None, ""))


def _parse_stated_size(header: str) -> tuple[int, int] | None:
    if geometry := re.search(r"geometry (\d+)x(\d+)", header):
        return int(geometry[1]), int(geometry[2])
    width, height = (re.search(rf"\b{side}[ =](\d+)", header) for side in ("width", "height"))
    return (int(width[1]), int(height[1])) if width and height else None
