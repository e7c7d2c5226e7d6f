"""Writes messages to a ROS 2 bag that Humble and every later release can play."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml
from rosbags import rosbag2
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

from event_recon_ros.errors import InputError
from event_recon_ros.formats.codecs.message_encoder import EncodedMessage, load_typestore

_HUMBLE_METADATA_VERSION = 5
_TRANSACTION_BYTES = 1 << 18
# Space for a buffered chunk, the index and metadata.yaml, so that a full disk leaves a closed bag.
_RESERVED_DISK_BYTES = 2 << 20


def write_messages(
    path: Path,
    messages: Iterable[EncodedMessage],
    storage: rosbag2.StoragePlugin,
    progress: Callable[[int], None],
) -> None:
    """Create the bag directory `path`. `progress` receives each message's time (ns).

    After an error, an interrupt or a full disk, the messages written so far remain readable.
    """
    if path.exists():
        raise InputError(f"{path} exists: choose another --out")
    writer = rosbag2.Writer(path, version=8, storage_plugin=storage)
    try:
        writer.open()
        try:
            _append_messages(writer, messages, progress)
        except sqlite3.Error:
            # The open transaction is lost, so the writer's counts would give wrong metadata.
            writer.abort()
            raise
        finally:
            if writer.storage:
                writer.close()
                _lower_metadata_version(path / "metadata.yaml")
    except sqlite3.Error as error:
        raise InputError(f"cannot write {path}: {error}") from error
    finally:
        if not any(writer.counts.values()):
            shutil.rmtree(path, ignore_errors=True)


def _append_messages(
    writer: rosbag2.Writer, messages: Iterable[EncodedMessage], progress: Callable[[int], None]
) -> None:
    # The library commits only on close, so a failed write would roll back the whole bag.
    database = writer.storage.conn if isinstance(writer.storage, Sqlite3Writer) else None
    if database:
        database.execute("PRAGMA synchronous = OFF")
    connections: dict[str, Any] = {}
    pending_bytes = 0
    for t_ns, topic, type_name, data in messages:
        pending_bytes += len(data)
        if shutil.disk_usage(writer.path).free < pending_bytes + _RESERVED_DISK_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(writer.path))
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, type_name, typestore=load_typestore())
        writer.write(connections[topic], t_ns, data)
        if pending_bytes >= _TRANSACTION_BYTES:
            pending_bytes = 0
            if database:
                database.commit()
        progress(t_ns)


def _lower_metadata_version(path: Path) -> None:
    """The library writes version 8 or later, which only adds keys to Humble's version 5."""
    document = yaml.safe_load(path.read_bytes())
    metadata = document["rosbag2_bagfile_information"]
    metadata["version"] = _HUMBLE_METADATA_VERSION
    del metadata["custom_data"], metadata["ros_distro"]
    for topic in metadata["topics_with_message_count"]:
        del topic["topic_metadata"]["type_description_hash"]
    path.write_text(yaml.safe_dump(document, sort_keys=False))
