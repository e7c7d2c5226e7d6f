"""AEDAT 2.0 and 3.1 files, from jAER, cAER and v2e."""

import re
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.codecs.aedat import RECORD_BYTES, Aedat2Decoder, decode_aedat3
from event_recon_ros.formats.readers.aedat4 import Aedat4Recording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.sensor_size import infer_sensor_size
from event_recon_ros.formats.tables import MAX_LINE_BYTES
from event_recon_ros.formats.truncation import (
    MAX_RECORD_BYTES,
    describe_corruption,
    is_padding,
    warn_truncated_file,
)
from event_recon_ros.recording_options import RecordingOptions

_BLOCK_BYTES = 1 << 20
_HEADER_LINE_PATTERN = re.compile(rb"#[^\0-\x08\x0e-\x1f]*\n")
_HEADER_END_PATTERN = re.compile(rb"#!END-HEADER|#End Of ASCII Header")
_SIZE_OF_CHIP = {
    "dvs128|tmpdiff128|davis128": (128, 128),
    "davis208": (208, 192),
    "davis240|dvs240|sbret[12]0": (240, 180),
    "davis346": (346, 260),
    "davis640|cdavis|davisrgb|dvs640": (640, 480),
}
# Type, source, record size, time offset, time overflow, capacity, count and valid count.
_PACKET_HEADER = struct.Struct("<hhiiiiii")
_POLARITY_PACKET = 1


def open_aedat(path: Path, options: RecordingOptions) -> Recording:
    """Open an AEDAT file with the reader for the version in its first line."""
    lines = []
    with path.open("rb") as file:
        while _HEADER_LINE_PATTERN.fullmatch(line := file.readline(MAX_LINE_BYTES)):
            lines.append(line)
            if _HEADER_END_PATTERN.match(line):
                break
    header = b"".join(lines).decode("latin-1")
    if header.startswith("#!AER-DAT4"):
        return Aedat4Recording(path, options)
    if header.startswith("#!AER-DAT3.1"):
        return Aedat3Recording(path, options, header)
    if header.startswith("#!AER-DAT2.0"):
        return Aedat2Recording(path, options, header)
    raise InputError(f"{path} is not AEDAT 2.0, 3.1 or 4: it starts with {header[:12]!r}")


class Aedat2Recording(Recording):
    """The polarity events of a DAVIS or DVS128. Frames and IMU samples are skipped."""

    def __init__(self, path: Path, options: RecordingOptions, header: str) -> None:
        self._file, self._offset = path, len(header)
        match = re.search(r"^# ?AEChip: *(?:\S*\.)?(\w+)", header, re.MULTILINE)
        chip = match[1].lower() if match else ""
        size = _find_chip_size(chip)
        if chip and not size:
            raise InputError(f"{path}: the address layout of AEChip {chip} is not supported")
        self._is_dvs128 = bool(re.search("dvs128|tmpdiff128", chip))
        if (path.stat().st_size - self._offset) % RECORD_BYTES:
            warn_truncated_file(path)
        if not size and not (options.width and options.height):
            size = self._infer_davis_size()
        self._size = size or (options.width, options.height)
        super().__init__(path, options, self._size)

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        return self._decode_blocks(Aedat2Decoder(*self._size, self._is_dvs128))

    def _decode_blocks(self, decoder: Aedat2Decoder) -> Iterator[Events]:
        with self._file.open("rb") as file:
            file.seek(self._offset)
            for block in iter(partial(file.read, _BLOCK_BYTES), b""):
                yield decoder.decode(block[: len(block) - len(block) % RECORD_BYTES])

    def _infer_davis_size(self) -> tuple[int, int]:
        """The axes are reversed, so the size must be exact. v2e writes no AEChip line."""
        with wrap_input_errors(self._file):
            size = infer_sensor_size(self._decode_blocks(Aedat2Decoder()))
        if size not in ((240, 180), (346, 260), (640, 480)):
            raise InputError(
                f"{self._file} has no AEChip line, and its addresses span {size[0]}x{size[1]}, "
                "which is no DAVIS: set width and height"
            )
        return size


class Aedat3Recording(Recording):
    """The polarity events of one source. Of two sources, the first is the left camera."""

    def __init__(self, path: Path, options: RecordingOptions, header: str) -> None:
        self._file, self._offset, self._has_warned = path, len(header), False
        if (stated := re.search(r"^#Format: *(\S+)", header, re.MULTILINE)) and stated[1] != "RAW":
            raise InputError(f"{path} has Format: {stated[1]}, and only RAW is supported")
        sources = re.findall(r"^#Source (\d+): *(\S*)", header, re.MULTILINE)
        index = int(options.camera == "right")
        if index >= len(sources):
            raise InputError(f"{path} has no #Source line for a {options.camera} camera")
        self._source_id = int(sources[index][0]) if len(sources) > 1 else None
        # A re-recorded file names its camera in a `#-Source` line.
        chips = " ".join([sources[index][1], *re.findall(r"#-Source \d+: *(\S*)", header)])
        super().__init__(path, options, _find_chip_size(chips.lower()))

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        with self._file.open("rb") as file:
            file.seek(self._offset)
            # Packets often hold a few dozen events, so consecutive ones are decoded together.
            records, records_overflow = bytearray(), 0
            for overflow, data in self._read_polarity_packets(file):
                if overflow != records_overflow or len(records) >= _BLOCK_BYTES:
                    yield decode_aedat3(bytes(records), records_overflow)
                    records, records_overflow = bytearray(), overflow
                records += data
            yield decode_aedat3(bytes(records), records_overflow)
            position = file.tell()
            if not is_padding(file):
                unread_bytes = self._file.stat().st_size - position + _PACKET_HEADER.size
                raise InputError(describe_corruption(self._file, unread_bytes))

    def _read_polarity_packets(self, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
        """Yield each packet's overflow count and records, and stop after an invalid header."""
        while header := file.read(_PACKET_HEADER.size):
            fields = _PACKET_HEADER.unpack(header.ljust(_PACKET_HEADER.size, b"\0"))
            packet_type, source_id, record_bytes, _, overflow, capacity, count, _ = fields
            is_polarity = packet_type == _POLARITY_PACKET
            if (
                not (0 <= count <= capacity and 0 <= overflow < 1 << 20 and record_bytes > 0)
                or capacity * record_bytes > MAX_RECORD_BYTES
                or (is_polarity and record_bytes != RECORD_BYTES)
            ):
                break
            data = file.read(capacity * record_bytes)
            if is_polarity and self._source_id in (None, source_id):
                yield overflow, data[: min(count, len(data) // RECORD_BYTES) * RECORD_BYTES]
            if len(data) < capacity * record_bytes:
                break
        else:
            return
        position = file.tell()
        if is_padding(file) and not self._has_warned:
            self._has_warned = True
            warn_truncated_file(self._file)
        file.seek(position)


def _find_chip_size(chip: str) -> tuple[int, int] | None:
    return next((size for names, size in _SIZE_OF_CHIP.items() if re.search(names, chip)), None)
