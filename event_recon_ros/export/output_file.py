"""Checks an output path before any work is done."""

from collections.abc import Sequence
from pathlib import Path

from event_recon_ros.errors import InputError


def check_output_file(path: Path, suffixes: Sequence[str], overwrite: bool) -> None:
    """Raise `InputError` unless `path` has one of `suffixes`, and may be created or replaced."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in {' or '.join(suffixes)}, not '{path}'")
    if not path.parent.is_dir():
        raise InputError(f"the output directory {path.parent} does not exist")
    if path.is_dir():
        raise InputError(f"{path} is a directory")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: pass --overwrite to replace it")
