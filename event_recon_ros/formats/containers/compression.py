"""Opens a file that may be compressed, or be the largest member of a zip archive."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from event_recon_ros.errors import InputError, wrap_input_errors

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_compressed(path: Path) -> bool:
    """Return whether `open_decompressed` decompresses `path`, which makes seeking slow."""
    return path.suffix.lower() in (".zip", *_OPENERS)


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for binary reading, decompressing it according to its suffix."""
    with wrap_input_errors(path, *ZIP_ERRORS, lzma.LZMAError, OSError):
        if path.suffix.lower() != ".zip":
            with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
                yield file
            return
        with zipfile.ZipFile(path) as archive:
            largest = max(archive.infolist(), key=lambda member: member.file_size, default=None)
            if largest is None:
                raise InputError("the archive is empty")
            with archive.open(largest) as member:
                yield member
