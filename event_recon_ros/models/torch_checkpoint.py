"""Reads PyTorch checkpoints, in the zip format or the one before it, and runs no pickled code."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from event_recon_ros.errors import InputError

# Published checkpoints carry their training settings as instances of these classes.
_IGNORED_CLASSES = ("parse_config.ConfigParser", "pathlib.PosixPath", "pathlib.WindowsPath")
_STORAGE_DTYPES = {
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.HalfStorage": "<f2",
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
}
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_PARSE_ERRORS = (RuntimeError, EOFError, AttributeError, LookupError, TypeError, ValueError)


def load_checkpoint(path: Path) -> Any:
    """Return the stored object, with its tensors on the CPU."""
    try:
        if zipfile.is_zipfile(path):
            stubs = [(_create_stub_class(), name) for name in _IGNORED_CLASSES]
            with torch.serialization.safe_globals(stubs):  # type: ignore[arg-type]
                return torch.load(path, "cpu", weights_only=True)
        with path.open("rb") as file:
            return _read_legacy_checkpoint(file, path.stat().st_size)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is damaged, or holds pickled code, which is never run") from error
    except _PARSE_ERRORS as error:
        raise InputError(f"{path} is damaged or not a checkpoint ({error})") from error


def _create_stub_class() -> type:
    return type("Stub", (), {"__init__": lambda self, *arguments: None})


def _read_legacy_checkpoint(file: IO[bytes], size_bytes: int) -> Any:
    """The format before PyTorch 1.6, which `torch.load(weights_only=True)` rejects.

    It is five pickles (magic number, version, system, object, storage keys), then each storage as
    an int64 element count and its data.
    """
    storages: dict[str, np.ndarray] = {}

    def read_pickle() -> Any:
        return _LegacyUnpickler(file, storages, size_bytes).load()

    if read_pickle() != _LEGACY_MAGIC_NUMBER:
        raise ValueError("the magic number is not PyTorch's")
    _version, _system, checkpoint, keys = (read_pickle() for _ in range(4))
    for key in keys:
        storage = storages.pop(key)
        count = int.from_bytes(file.read(8), "little")
        if count != len(storage):
            raise ValueError(f"storage {key} has {count} elements, expected {len(storage)}")
        storage[:] = np.frombuffer(file.read(storage.nbytes), storage.dtype, count)
    if storages:
        raise ValueError(f"{len(storages)} storages have no data")
    return checkpoint


class _LegacyUnpickler(pickle.Unpickler):
    """Resolves only tensors and `OrderedDict`. Tensors are views of `storages`, filled later."""

    def __init__(self, file: IO[bytes], storages: dict[str, np.ndarray], size_bytes: int) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages, self._remaining_bytes = storages, size_bytes

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}"
        if qualified_name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[qualified_name]
        if qualified_name in _IGNORED_CLASSES:
            return _create_stub_class()
        # A pickle can set attributes of what it is given, so it gets no shared function.
        if qualified_name == "torch._utils._rebuild_tensor_v2":
            return lambda storage, offset, shape, strides, *_: torch.from_numpy(storage).as_strided(
                shape, strides, offset
            )
        if qualified_name == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if qualified_name == "collections.OrderedDict":
            return OrderedDict
        raise pickle.UnpicklingError(f"{qualified_name} is not allowed")

    def persistent_load(self, identifier: Any) -> np.ndarray:
        _, dtype, key, _, count, _ = identifier
        if key not in self._storages:
            self._remaining_bytes -= count * np.dtype(dtype).itemsize
            if dtype not in _STORAGE_DTYPES.values() or self._remaining_bytes < 0:
                raise ValueError(f"storage {key} with {count} elements exceeds the file")
            self._storages[key] = np.zeros(count, dtype)
        return self._storages[key]
