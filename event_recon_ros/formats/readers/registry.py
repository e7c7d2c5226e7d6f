"""Selects the reader for a path."""

from dataclasses import fields
from fnmatch import fnmatch
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from event_recon_ros.errors import InputError
from event_recon_ros.recording_options import RecordingOptions

if TYPE_CHECKING:
    from event_recon_ros.formats.recording import Recording

# Each reader is `module.callable(path, options)`, imported on use: their libraries load slowly.
_BAG_SUFFIXES = (".bag", ".active", ".db3", ".mcap", ".zstd")
_READER_OF_SUFFIX = {
    **dict.fromkeys(_BAG_SUFFIXES, "bag.BagRecording"),
    **dict.fromkeys((".txt", ".csv", ".tsv", ".zip", ".gz", ".bz2", ".xz"), "text.TextRecording"),
    **dict.fromkeys((".h5", ".hdf5"), "hdf5.open_hdf5"),
    **dict.fromkeys((".aedat", ".aedat2", ".aedat3"), "aedat.open_aedat"),
    **dict.fromkeys((".bin", ".bs2"), "nmnist.NmnistRecording"),
    ".aedat4": "aedat4.Aedat4Recording",
    ".raw": "prophesee.RawRecording",
    ".dat": "prophesee.open_dat",
    ".es": "event_stream.EventStreamRecording",
    ".npy": "npy.open_npy",
    ".npz": "npy.open_npz",
    ".mat": "matlab.open_matlab",
    ".parquet": "parquet.open_parquet",
}
_READER_OF_DIRECTORY_ENTRY = {
    "events.txt": "text_directory.TextDirectoryRecording",
    "*events_t*.npy": "npy.NpyDirectoryRecording",
    "metadata.yaml": "bag.BagRecording",
    **dict.fromkeys((f"*{suffix}" for suffix in _BAG_SUFFIXES), "bag.BagRecording"),
    "*.npz": "npy.open_npz_sequence",
}


def open_recording(path: str | PathLike[str], **options: Any) -> "Recording":
    """Open a file or directory of events. `options` are the fields of `RecordingOptions`.

    Raises `InputError` if the recording is unreadable, or ambiguous without an option.
    """
    if not isinstance(path, (str, PathLike)):
        raise InputError(f"path must be a str or a Path, not {type(path).__name__}")
    option_names = [spec.name for spec in fields(RecordingOptions)]
    if unknown := [name for name in options if name not in option_names]:
        raise InputError(f"{unknown[0]} is not one of the options {', '.join(option_names)}")
    path, recording_options = Path(path).expanduser(), RecordingOptions(**options)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if recording_options.camera != "stereo":
        return _open_camera(path, recording_options)
    # DSEC stores each camera in a directory that is named after its side.
    directory = path.absolute().parent
    right_path = directory.parent / directory.name.replace("left", "right") / path.name
    left = _open_camera(path, recording_options.select_camera("left"))
    right = _open_camera(
        right_path if "left" in directory.name and right_path.exists() else path,
        recording_options.select_camera("right"),
    )
    left.attach_right_camera(right)
    return left


def _open_camera(path: Path, options: RecordingOptions) -> "Recording":
    if path.is_dir():
        names = [child.name.lower() for child in path.iterdir()]
        matches = (
            reader
            for pattern, reader in _READER_OF_DIRECTORY_ENTRY.items()
            if any(fnmatch(name, pattern) for name in names)
        )
        reader = next(matches, None)
        expected = f"a directory must hold one of {', '.join(_READER_OF_DIRECTORY_ENTRY)}"
    else:
        reader = _READER_OF_SUFFIX.get(path.suffix.lower())
        expected = f"a file must end in one of {', '.join(_READER_OF_SUFFIX)}"
    if reader is None:
        raise InputError(f"{path} is not a known kind of recording: {expected}")
    module, name = reader.split(".")
    return getattr(import_module(f"{__package__}.{module}"), name)(path, options)
