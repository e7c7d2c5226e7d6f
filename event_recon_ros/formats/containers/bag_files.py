"""Lists and decompresses the storage files of a bag."""

import re
from contextlib import suppress
from pathlib import Path

import yaml

from event_recon_ros.errors import InputError
from event_recon_ros.formats.containers.bag_recovery import zstd

_STORAGE_FILE_PATTERN = re.compile(
    r".*?(?:_(?P<index>\d+))?\.(?:db3|mcap|bag|bag\.active)(?:\.zstd)?", re.IGNORECASE
)
_BLOCK_BYTES = 1 << 16


def list_storage_files(path: Path) -> list[Path]:
    """Return the splits of a bag directory in recording order, or a single file."""
    if not path.is_dir():
        return [path]
    # A recorder deletes a split only after compressing it, so the uncompressed one is complete.
    files = {
        file.name.removesuffix(".zstd"): file
        for file in sorted(path.iterdir(), reverse=True)
        if _STORAGE_FILE_PATTERN.fullmatch(file.name)
    }
    if names := _read_listed_names(path / "metadata.yaml"):
        if missing := [name for name in names if name not in files]:
            raise InputError(f"{path} lacks {', '.join(missing)}, which metadata.yaml lists")
        return [files[name] for name in names]
    if not files:
        raise InputError(f"{path} has no .db3, .mcap or .bag file")
    names = sorted(files, key=_parse_split_index)
    indices = list(map(_parse_split_index, names))
    if len(names) > 1 and (indices[0] < 0 or indices != [*range(indices[0], indices[-1] + 1)]):
        raise InputError(
            f"the files in {path} are not consecutive splits of one recording: "
            f"open one of {', '.join(names)}"
        )
    return [files[name] for name in names]


def decompress_file(source: Path, destination: Path) -> bool:
    """Decompress as much of a zstd file as is present, and return whether it is complete."""
    with zstd.open(source) as reader, destination.open("wb") as writer:
        try:
            while block := reader.read1(_BLOCK_BYTES):
                writer.write(block)
        except EOFError:
            return False
    return True


def _read_listed_names(metadata_path: Path) -> list[str]:
    """A recorder writes its metadata last, so it may be missing or incomplete."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        metadata = yaml.safe_load(metadata_path.read_bytes())["rosbag2_bagfile_information"]
        return [Path(name).name.removesuffix(".zstd") for name in metadata["relative_file_paths"]]
    return []


def _parse_split_index(name: str) -> int:
    match = _STORAGE_FILE_PATTERN.fullmatch(name)
    return int(match["index"]) if match and match["index"] else -1
