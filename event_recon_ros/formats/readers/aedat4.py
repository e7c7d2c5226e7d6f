"""iniVation's AEDAT 4 files."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import aedat
import cv2
import numpy as np

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.columns import events_from_structured
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame, Imu
from event_recon_ros.formats.truncation import (
    MAX_RECORD_BYTES,
    describe_corruption,
    is_padding,
    warn_truncated_file,
)
from event_recon_ros.recording_options import RecordingOptions

_GRAVITY_M_PER_S2 = 9.80665
_RISING_EXTERNAL_SIGNAL = 1
_MAGIC_BYTES = len("#!AER-DAT4.0\r\n")


class Aedat4Recording(Recording):
    """Of two cameras in one file, the first is taken as the left."""

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        self._file, self._has_warned = path, False
        with wrap_input_errors(f"{path} is not a readable AEDAT 4 file", RuntimeError):
            self._streams = dict(sorted(aedat.Decoder(str(path)).id_to_stream().items()))
        self._index = int(options.camera == "right")
        if (stream_id := self._find_stream_id("events")) is None:
            raise InputError(f"{path} holds no events of a {options.camera} camera")
        stream = self._streams[stream_id]
        super().__init__(path, options, (stream["width"], stream["height"]))

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        return map(events_from_structured, self._read_packets("events"))

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        for frame in self._read_packets("frame"):
            yield Frame(frame["t"] * 1000, partial(self._to_gray_image, frame["pixels"]))

    def _read_imus(self, from_ns: int | None) -> Iterator[Imu]:
        for sample in (sample for packet in self._read_packets("imus") for sample in packet):
            yield Imu(
                int(sample["t"]) * 1000,
                tuple(float(sample[f"accelerometer_{axis}"]) * _GRAVITY_M_PER_S2 for axis in "xyz"),
                tuple(math.radians(float(sample[f"gyroscope_{axis}"])) for axis in "xyz"),
            )

    def _read_triggers(self, from_ns: int | None) -> Iterator[int]:
        for packet in self._read_packets("triggers"):
            yield from (packet["t"][packet["source"] == _RISING_EXTERNAL_SIGNAL] * 1000).tolist()

    def _find_stream_id(self, stream_type: str) -> int | None:
        stream_ids = [
            stream_id
            for stream_id, stream in self._streams.items()
            if stream["type"] == stream_type
        ]
        return stream_ids[self._index] if self._index < len(stream_ids) else None

    def _read_packets(self, stream_type: str) -> Iterator[Any]:
        if (stream_id := self._find_stream_id(stream_type)) is None:
            return
        packet_count = 0
        try:
            for packet in aedat.Decoder(str(self._file)):
                packet_count += 1
                if packet["stream_id"] == stream_id:
                    yield packet[stream_type]
        except RuntimeError as error:
            unread_bytes, is_at_end = self._locate_damage(packet_count)
            if not is_at_end:
                raise InputError(describe_corruption(self._file, unread_bytes)) from error
            if not self._has_warned:
                warn_truncated_file(self._file, unread_bytes)
            self._has_warned = True

    def _locate_damage(self, packet_index: int) -> tuple[int, bool]:
        """Return the bytes from that packet on, and whether no data follows the packet."""
        with self._file.open("rb") as file:
            file.seek(_MAGIC_BYTES)
            file.seek(int.from_bytes(file.read(4), "little"), io.SEEK_CUR)
            for _ in range(packet_index + 1):
                unread_bytes = self._file.stat().st_size - file.tell()
                stream_id, size = struct.unpack("<II", file.read(8).ljust(8, b"\0"))
                if stream_id in self._streams and size <= MAX_RECORD_BYTES:
                    file.seek(size, io.SEEK_CUR)
            return max(0, unread_bytes), is_padding(file)

    @cached_property
    def _frame_bit_depth(self) -> int:
        """jAER stores a DAVIS's 10-bit levels unscaled in 16-bit frames."""
        with suppress(InputError):  # reading the damaged part reports it
            if any(frame["pixels"].max() >= 1 << 10 for frame in self._read_packets("frame")):
                return 16
        return 10

    def _to_gray_image(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == np.uint16:
            pixels = (pixels >> self._frame_bit_depth - 8).astype(np.uint8)
        return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels[..., :3], cv2.COLOR_RGB2GRAY)
