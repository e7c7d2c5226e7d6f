"""The topics and serialized messages of a ROS 1 or ROS 2 bag."""

import shutil
import struct
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import apsw
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.formats.codecs.message_encoder import load_typestore
from event_recon_ros.formats.containers.bag_files import decompress_file, list_storage_files
from event_recon_ros.formats.containers.bag_recovery import DamageError, recover_records, zstd
from event_recon_ros.formats.truncation import (
    MAX_RECORD_BYTES,
    describe_corruption,
    warn_truncated_file,
)

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_LIBRARY_ERRORS = (
    rosbag1.ReaderError,
    rosbag2.ReaderError,
    SerdeError,
    apsw.Error,
    struct.error,
    zstd.ZstdError,
    AssertionError,
    EOFError,
    OSError,
    OverflowError,
    ValueError,
    RuntimeError,
    KeyError,
    TypeError,
)


class BagStore:
    """All splits of a bag as one stream. Embedded message definitions are never parsed.

    `types` maps each topic to its message type, and `end_ns` is the last recording time.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        files = list_storage_files(path)
        self.is_ros1 = files[0].suffix.lower() in (".bag", ".active")
        self._splits = [self._open_split(file, file == files[-1]) for file in files]
        self.types = {topic: name for split in self._splits for topic, name in split.types.items()}
        self.end_ns = max(split.end_ns for split in self._splits)
        last = self._splits[-1]
        if isinstance(last, _RecoveredSplit):
            if not self.types:
                raise InputError(f"{path} is not a readable bag: {last.index_error}")
            if not last.is_corrupt:
                warn_truncated_file(files[-1], last.damage.unread_bytes if last.damage else 0)

    def find_topics(self, *type_names: str) -> list[str]:
        """Return the topics of these message types, sorted by name."""
        return sorted(topic for topic, name in self.types.items() if name in type_names)

    def read_raw_messages(
        self, topic: str, from_ns: int | None = None
    ) -> Iterator[tuple[int, bytes]]:
        """Yield the recording time (ns) and serialized data of each message from `from_ns` on."""
        if topic not in self.types:
            return
        with wrap_input_errors(self.path, *_LIBRARY_ERRORS):
            for split in self._splits:
                for recorded_ns, data in split.read_raw_messages(topic, from_ns):
                    if not self.is_ros1 and data[:4] == _ZSTD_MAGIC:
                        data = zstd.ZstdDecompressor().decompress(data, MAX_RECORD_BYTES + 1)
                    yield recorded_ns, data

    def read_messages(self, topic: str, from_ns: int | None = None) -> Iterator[Any]:
        """Yield the deserialized messages of a topic that has a standard type."""
        store = load_typestore(self.is_ros1)
        deserialize = store.deserialize_ros1 if self.is_ros1 else store.deserialize_cdr
        for _, data in self.read_raw_messages(topic, from_ns):
            with wrap_input_errors(self.path, *_LIBRARY_ERRORS):
                message = deserialize(data, self.types[topic])
            yield message

    @cached_property
    def _temporary_directory(self) -> Path:
        directory = Path(tempfile.mkdtemp(prefix="event_recon_"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return directory

    def _open_split(self, source: Path, is_last: bool) -> "_IndexedSplit | _RecoveredSplit":
        file, is_complete = source, True
        if source.suffix.lower() == ".zstd":
            file = self._temporary_directory / source.stem
            with wrap_input_errors(f"cannot decompress {source} to {file}", *_LIBRARY_ERRORS):
                is_complete = decompress_file(source, file)
        try:
            if not is_complete:
                raise InputError("its zstd stream is truncated")
            return _IndexedSplit(file, self.is_ros1)
        except (*_LIBRARY_ERRORS, MemoryError) as error:
            return _RecoveredSplit(file, source, str(error), is_complete, is_last)


class _IndexedSplit:
    def __init__(self, path: Path, is_ros1: bool) -> None:
        journal = path.with_name(f"{path.name}-wal")
        if journal.exists() and journal.stat().st_size:
            raise InputError("its recorder did not close it")
        self._path = path
        self._reader: Any = rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path)
        self._reader.open()
        weakref.finalize(self, _close_reader, self._reader)
        self._connections = [c for c in self._reader.connections if c.msgcount]
        self.types = {connection.topic: connection.msgtype for connection in self._connections}
        self.end_ns: int = self._reader.end_time

    def read_raw_messages(self, topic: str, from_ns: int | None) -> Iterator[tuple[int, bytes]]:
        if topic not in self.types:
            return
        connections = [connection for connection in self._connections if connection.topic == topic]
        unread_count = sum(connection.msgcount for connection in connections)
        next_ns = from_ns or 0
        try:
            for _, recorded_ns, data in self._reader.messages(connections, start=from_ns):
                unread_count, next_ns = unread_count - 1, recorded_ns + 1
                yield recorded_ns, data
        except (*_LIBRARY_ERRORS, MemoryError) as error:
            # The library fails on a whole chunk, of which a scan can still read the start.
            yield from _recover_messages(self._path, topic, next_ns)
            raise InputError(describe_corruption(self._path)) from error
        if from_ns is None and unread_count > 0:
            raise InputError(describe_corruption(self._path))


class _RecoveredSplit:
    """`path` is `source` after any decompression. Only the last split may end early."""

    def __init__(
        self, path: Path, source: Path, index_error: str, is_complete: bool, is_last: bool
    ) -> None:
        self._path, self._source, self.index_error = path, source, index_error
        self.types: dict[str, str] = {}
        self.end_ns = 0
        self.damage = None if is_complete else DamageError(is_at_end=True)
        try:
            for record in recover_records(path):
                self.types[record.topic] = record.type_name
                self.end_ns = max(self.end_ns, record.recorded_ns)
        except DamageError as damage:
            self.damage = DamageError(damage.is_at_end or not is_complete, damage.unread_bytes)
        self.is_corrupt = self.damage is not None and not (self.damage.is_at_end and is_last)

    def read_raw_messages(self, topic: str, from_ns: int | None) -> Iterator[tuple[int, bytes]]:
        yield from _recover_messages(self._path, topic, from_ns or 0)
        # Static transforms are read to their end before the first pose, whatever the duration.
        if self.damage and self.is_corrupt and topic != "/tf_static":
            raise InputError(describe_corruption(self._source, self.damage.unread_bytes))


def _recover_messages(path: Path, topic: str, from_ns: int) -> Iterator[tuple[int, bytes]]:
    with suppress(DamageError):
        for record in recover_records(path):
            if record.topic == topic and record.recorded_ns >= from_ns:
                yield record.recorded_ns, record.data


def _close_reader(reader: Any) -> None:
    # SQLite is busy while a half-read generator awaits collection, and closes along with it.
    with suppress(apsw.BusyError):
        reader.close()
