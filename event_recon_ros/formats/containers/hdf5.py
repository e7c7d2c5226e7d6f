"""Opens HDF5 files, and reads datasets that have a `<name>_ts` companion."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers the Blosc filter that DSEC uses)
import numpy as np

from event_recon_ros.errors import wrap_input_errors
from event_recon_ros.formats.columns import to_nanoseconds
from event_recon_ros.formats.samples import (
    Frame,
    iterate_indexed_frames,
)


def open_hdf5_file(path: Path) -> h5py.File:
    """Open `path` read-only, without the file locking that network mounts reject."""
    with wrap_input_errors(path, OSError):
        return h5py.File(path, "r", locking=False)


def list_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return every dataset of one or two dimensions by path. Frame images are omitted."""
    datasets = {}

    def add_dataset(path: str) -> None:
        if not path.startswith(("images/", "flow/", "#refs#/")):
            node = file[path]
            if isinstance(node, h5py.Dataset) and node.ndim in (1, 2):
                datasets[path] = node

    file.visit(add_dataset)
    return datasets


def read_timed_frames(
    group: Any, name: str, convert: Any = np.asarray, unit: str = "s"
) -> Iterator[Frame]:
    """Yield the images of dataset `name`, if it exists, at the times of `<name>_ts` in `unit`."""
    if name not in group or f"{name}_ts" not in group:
        return iter(())
    times = group[f"{name}_ts"][: len(group[name])]
    return iterate_indexed_frames(times, lambda index: convert(group[name][index]), unit)


def read_timed_rows(group: Any, name: str) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the time (ns) and row of each entry of dataset `name`, if it exists."""
    if name not in group or f"{name}_ts" not in group:
        return iter(())
    return zip(to_nanoseconds(group[f"{name}_ts"][:], "s").tolist(), group[name][:], strict=False)
