"""Finds the event columns among the named arrays of an HDF5, NumPy or MATLAB file."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from posixpath import basename, dirname
from typing import Any

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.formats.columns import split_words
from event_recon_ros.formats.tabular.roles import ROLES, find_named_columns, get_role
from event_recon_ros.formats.tabular.table import IndexedTable
from event_recon_ros.formats.topics import get_stereo_side
from event_recon_ros.recording_options import RecordingOptions

_MAX_MATRIX_COLUMNS = 8


class ArrayTable(IndexedTable):
    """The columns of `arrays`: vectors, matrices with rows along the long axis, or records.

    An array needs `shape`, `dtype` and slicing, so it can stay on disk. `location` is the path of
    the array, or of the group of arrays, within its file.
    """

    def __init__(self, arrays: Mapping[str, Any], location: str = "") -> None:
        self.location, self._arrays = location, list(arrays.values())
        lengths = {name: _get_row_count(array) for name, array in arrays.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"its columns must be equally long, not {lengths}")
        names = [column for item in arrays.items() for column in _list_column_names(*item)]
        super().__init__(names, max(lengths.values()))

    def read_rows(self, start: int, stop: int) -> Sequence[np.ndarray]:
        columns: list[np.ndarray] = []
        for array in self._arrays:
            rows = array[:, start:stop].T if _is_transposed(array) else array[start:stop]
            if rows.dtype.names:
                columns += [rows[name].ravel() for name in rows.dtype.names]
            else:
                columns += list(rows.reshape(len(rows), -1).T)
        return columns


def find_event_table(arrays: Mapping[str, Any], options: RecordingOptions) -> ArrayTable:
    """Return the events among `arrays`, which are keyed by slash-separated path.

    Of several candidates, `options.topic` selects one by its path, or `options.camera` by side.
    """
    candidates = _find_candidates(arrays)
    if not candidates:
        names = ", ".join(list(arrays)[:12]) or "nothing"
        raise InputError(f"it has no columns t, x, y and p and no N x 4 matrix, only: {names}")
    locations = [name for name in candidates if name == options.topic.strip("/") != ""]
    if not locations and any(map(get_stereo_side, candidates)):
        locations = [name for name in candidates if get_stereo_side(name) == options.camera]
        if not locations:
            raise InputError(f"it has no {options.camera} camera, only: {', '.join(candidates)}")
    locations = locations or list(candidates)
    if len(locations) > 1:
        raise InputError(f"set topic to one of its event tables: {', '.join(locations)}")
    return ArrayTable(candidates[locations[0]], locations[0])


def find_stated_size(values: Mapping[str, Any]) -> tuple[int, int] | None:
    """Return the (width, height) among a file's attributes or small arrays, if it is stated."""

    def read_integers(name: str) -> list[int]:
        value = values[name]
        value = np.ravel(value[...] if hasattr(value, "shape") else value)
        if value.dtype.kind in "SUO":
            return list(map(int, re.findall(r"\d+", str(value[0] or ""))))
        return value.astype(int).tolist()

    if "width" in values and "height" in values:
        size = read_integers("width") + read_integers("height")
    elif "sensor_resolution" in values:  # event_utils and EVREAL store the height first
        size = read_integers("sensor_resolution")[1::-1]
    else:
        size = next((read_integers(n) for n in ("geometry", "resolution") if n in values), [])
    return (size[0], size[1]) if len(size) == 2 and all(size) else None


def _find_candidates(arrays: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    candidates: dict[str, dict[str, Any]] = {}
    matrices: dict[str, dict[str, Any]] = {}
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for path, array in arrays.items():
        if not array.shape or len(array.shape) > 2 or array.dtype.kind not in "biufmMV":
            continue
        names = _list_column_names(basename(path), array)
        if array.dtype.names:
            if find_named_columns(names):
                candidates[path] = {"": array}
        elif all(map(get_role, names)):
            groups[dirname(path)][basename(path)] = array
        elif len(ROLES) <= len(names) <= _MAX_MATRIX_COLUMNS:
            matrices[path] = {"": array}
    for location, group in groups.items():
        # Arrays of another length, such as frame times, are not event columns.
        lengths = [_get_row_count(array) for array in group.values()]
        length = max(lengths, key=lengths.count)
        equally_long = {name: a for name, a in group.items() if _get_row_count(a) == length}
        for members in (equally_long, group):
            if find_named_columns(
                [n for item in members.items() for n in _list_column_names(*item)]
            ):
                candidates.setdefault(location, members)
    named_matrices = {
        path: matrix for path, matrix in matrices.items() if "event" in basename(path).lower()
    }
    return candidates or named_matrices or (matrices if len(matrices) == 1 else {})


def _is_transposed(array: Any) -> bool:
    """A few rows of four or two values are events, and not the columns of a short recording."""
    shape = array.shape
    return len(shape) == 2 and 0 < shape[0] < shape[1] and shape[1] not in (2, len(ROLES))


def _get_row_count(array: Any) -> int:
    return int(array.shape[_is_transposed(array)])


def _list_column_names(name: str, array: Any) -> list[str]:
    if array.dtype.names:
        return list(array.dtype.names)
    column_count = array.shape[0] if _is_transposed(array) else math.prod(array.shape[1:])
    if column_count == 2 and "xy" in split_words(name):
        return ["x", "y"]
    return [name] if column_count == 1 else [""] * min(column_count, _MAX_MATRIX_COLUMNS + 1)
