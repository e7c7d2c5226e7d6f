"""MATLAB files. Version 7.3 is HDF5, and is streamed. Older versions are loaded whole."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from event_recon_ros.errors import wrap_input_errors
from event_recon_ros.formats.readers.columns import ColumnRecording
from event_recon_ros.formats.readers.hdf5 import open_hdf5
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.tabular.arrays import find_event_table
from event_recon_ros.recording_options import RecordingOptions


def open_matlab(path: Path, options: RecordingOptions) -> Recording:
    """Open a .mat file with event columns at its top level or in a struct."""
    if h5py.is_hdf5(path):
        return open_hdf5(path, options)
    with wrap_input_errors(path, Exception):  # SciPy raises many types for a malformed file
        variables = scipy.io.loadmat(path, simplify_cells=True)
    with wrap_input_errors(path):
        table = find_event_table(dict(_flatten_structs(variables)), options)
    return ColumnRecording(path, options, table)


def _flatten_structs(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flatten_structs(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray):
            yield prefix + name, value
