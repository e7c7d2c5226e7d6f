"""NumPy arrays that are read from disk slice by slice. Pickled objects are never loaded."""

import math
import zipfile
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from event_recon_ros.errors import InputError, wrap_input_errors
from event_recon_ros.formats.containers.compression import ZIP_ERRORS

NPY_ERRORS = (*ZIP_ERRORS, KeyError, ValueError, SyntaxError, TokenError)


class NpyArray:
    """An array in .npy format. It supports `array[row]`, `array[a:b]` and `array[:, a:b]`."""

    def __init__(self, path: Path, archive_member: IO[bytes] | None = None) -> None:
        self._path, self._member = path, archive_member
        npy = np.lib.format
        with wrap_input_errors(path, *NPY_ERRORS), path.open("rb") as plain_file:
            file = archive_member or plain_file
            is_version_1 = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read_header(file)
            self._offset = file.tell()

    def __getitem__(self, key: Any) -> np.ndarray:
        with wrap_input_errors(self._path, *NPY_ERRORS):
            if self.dtype.hasobject:
                raise InputError("it holds pickled objects, which are not loaded")
            if self._member is None:
                # A new mapping for each read keeps resident memory flat.
                return np.array(np.load(self._path, mmap_mode="r")[key])
            if self._is_fortran or not isinstance(key, (int, slice)):
                return self._whole_array[key]
            if isinstance(key, int):
                return self[key : key + 1][0]
            start, stop, _ = key.indices(self.shape[0])
            row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
            self._member.seek(self._offset + start * row_bytes)
            data = self._member.read((stop - start) * row_bytes)
            return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])

    @cached_property
    def _whole_array(self) -> np.ndarray:
        """Rows that are not contiguous cannot be streamed from an archive."""
        assert self._member
        self._member.seek(0)
        return np.lib.format.read_array(self._member)


def open_npz_arrays(path: Path) -> dict[str, NpyArray]:
    """Return the arrays of an .npz file, sorted by name. The file closes with the last of them."""
    with wrap_input_errors(path, *NPY_ERRORS), zipfile.ZipFile(path) as archive:
        return {
            name.removesuffix(".npy"): NpyArray(path, archive.open(name))
            for name in sorted(archive.namelist())
            if name.endswith(".npy")
        }
