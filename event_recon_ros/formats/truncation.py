"""Distinguishes a recording that ends early from one that is corrupt in the middle."""

import logging
from pathlib import Path
from typing import IO

_BLOCK_BYTES = 1 << 20
# A record that claims to be longer has a corrupt length field.
MAX_RECORD_BYTES = 1 << 28


def warn_truncated_file(path: Path, unread_bytes: int = 0) -> None:
    """Log that `path` ends in an incomplete record, as it does after a power loss."""
    detail = f"its last {unread_bytes:,} bytes" if unread_bytes else "its incomplete end"
    logging.getLogger(__name__).warning("%s is cut short: skipping %s", path, detail)


def is_padding(file: IO[bytes]) -> bool:
    """Return whether only NUL bytes, or none, follow the current position."""
    while block := file.read(_BLOCK_BYTES):
        if block.strip(b"\0"):
            return False
    return True


def describe_corruption(path: Path, unread_bytes: int = 0) -> str:
    """Return the error message for damage that is followed by more data."""
    detail = f"{unread_bytes:,} bytes" if unread_bytes else "later messages"
    return (
        f"{path} is corrupt before its end, and {detail} cannot be read: "
        "set duration to read the part before the damage"
    )
