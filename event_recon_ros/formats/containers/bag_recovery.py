"""Sequential readers for bag files that a power loss left without an index.

The `rosbags` and `mcap` libraries need an index or a complete chunk. These scanners also recover
the messages of the last, partial chunk.
"""

import bz2
import io
import struct
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import apsw
import lz4.frame
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_bytes, read_uint32
from rosbags.typesys.msg import normalize_msgtype

from event_recon_ros.formats.truncation import MAX_RECORD_BYTES, is_padding

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_DECOMPRESSORS: dict[str, Any] = {
    "bz2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": zstd.ZstdDecompressor,
}
_ROS1_MAGIC, _MCAP_MAGIC, _SQLITE_MAGIC = b"#ROSBAG V2.0\n", b"\x89MCAP0\r\n", b"SQLite format"
_MCAP_FOOTER, _MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK = 2, 3, 4, 5, 6
_PARSE_ERRORS = (
    ReaderError,
    struct.error,
    zstd.ZstdError,
    KeyError,
    ValueError,
    RuntimeError,
    OSError,
)


class Record(NamedTuple):
    topic: str
    type_name: str
    recorded_ns: int
    data: bytes


class DamageError(Exception):
    """The scan stopped early. `is_at_end` is false if more data follows the damage."""

    def __init__(self, is_at_end: bool, unread_bytes: int = 0) -> None:
        super().__init__(is_at_end, unread_bytes)
        self.is_at_end, self.unread_bytes = is_at_end, unread_bytes


def recover_records(path: Path) -> Iterator[Record]:
    """Yield every complete message before the first damage, then raise `DamageError` if any."""
    with path.open("rb") as file:
        magic = file.read(len(_ROS1_MAGIC))
        if magic == _SQLITE_MAGIC:
            yield from _scan_sqlite(path)
            return
        if magic == _ROS1_MAGIC:
            records = _scan_ros1(file, {})
        elif magic.startswith(_MCAP_MAGIC):
            file.seek(len(_MCAP_MAGIC))
            records = _scan_mcap(file, {}, {})
        else:
            raise DamageError(is_padding(file), path.stat().st_size)
        offset = file.tell()
        try:
            for record in records:
                offset = file.tell()
                yield record
        except _PARSE_ERRORS as error:
            raise DamageError(is_padding(file), path.stat().st_size - offset) from error


def _scan_ros1(file: BinaryIO, topics: dict[int, tuple[str, str]]) -> Iterator[Record]:
    while length_field := file.read(4):
        _check_record_size(struct.unpack("<I", length_field)[0])
        file.seek(-4, io.SEEK_CUR)
        header, size = Header.read(file), _check_record_size(read_uint32(file))
        opcode = header.get_uint8("op")
        if opcode == RecordType.CHUNK:
            # The records of an uncompressed chunk follow inline. An unfinished chunk has size 0.
            if (compression := header.get_string("compression")) != "none":
                compressed = file.read(size or MAX_RECORD_BYTES)
                yield from _scan_ros1(_decompress_chunk(compression, compressed), topics)
                _check_complete(compressed, size)
            continue
        data = read_bytes(file, size)
        if opcode == RecordType.CONNECTION:
            details = Header.read(io.BytesIO(struct.pack("<I", size) + data))
            type_name = normalize_msgtype(details.get_string("type"))
            topics[header.get_uint32("conn")] = header.get_string("topic"), type_name
        elif opcode == RecordType.MSGDATA:
            yield Record(*topics[header.get_uint32("conn")], header.get_time("time"), data)


def _scan_mcap(
    file: BinaryIO, types: dict[int, str], topics: dict[int, tuple[str, str]]
) -> Iterator[Record]:
    while prefix := file.read(9):
        opcode, size = struct.unpack("<BQ", prefix)
        if opcode == 0:
            raise ValueError("opcode 0 is invalid")
        data = file.read(_check_record_size(size))
        if opcode == _MCAP_CHUNK:
            compression = _read_mcap_string(data, 28)
            chunk = _decompress_chunk(compression, data[40 + len(compression) :])
            yield from _scan_mcap(chunk, types, topics)
        _check_complete(data, size)
        if opcode == _MCAP_FOOTER:
            return
        if opcode == _MCAP_SCHEMA:
            types[struct.unpack_from("<H", data)[0]] = _read_mcap_string(data, 2)
        elif opcode == _MCAP_CHANNEL:
            channel, schema = struct.unpack_from("<HH", data)
            topics[channel] = _read_mcap_string(data, 4), types.get(schema, "")
        elif opcode == _MCAP_MESSAGE:
            channel, _, recorded_ns = struct.unpack_from("<HIQ", data)
            yield Record(*topics[channel], recorded_ns, data[22:])


def _scan_sqlite(path: Path) -> Iterator[Record]:
    query = "SELECT topic_id, timestamp, data FROM messages ORDER BY id"
    with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as database:
        try:
            # This makes SQLite accept a file that is shorter than its header states.
            database.execute("PRAGMA writable_schema = ON")
            topics = {r[0]: r[1:] for r in database.execute("SELECT id, name, type FROM topics")}
            for topic_id, recorded_ns, data in database.execute(query):
                yield Record(*topics[topic_id], recorded_ns, data)  # type: ignore[call-arg]
        except (apsw.Error, KeyError) as error:
            last_rows = []
            with suppress(apsw.Error):
                last_rows = database.execute(f"{query} DESC LIMIT 1").fetchall()
            raise DamageError(is_at_end=not last_rows) from error


def _check_record_size(size: int) -> int:
    if size > MAX_RECORD_BYTES:
        raise ValueError(f"a record length of {size:,} bytes is invalid")
    return size


def _check_complete(data: bytes, size: int) -> None:
    if len(data) < size:
        raise ValueError(f"a record has {len(data):,} of {size:,} bytes")


def _decompress_chunk(compression: str, data: bytes) -> BinaryIO:
    """Decompress as much of a chunk as is present."""
    return io.BytesIO(_DECOMPRESSORS[compression]().decompress(data) if compression else data)


def _read_mcap_string(data: bytes, offset: int) -> str:
    return data[offset + 4 : offset + 4 + struct.unpack_from("<I", data, offset)[0]].decode()
