"""Ground truth flow and depth in NumPy archives."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from event_recon_ros.errors import wrap_input_errors
from event_recon_ros.formats.containers.npy import NPY_ERRORS, open_npz_arrays
from event_recon_ros.formats.mvsec import iterate_flow_frames
from event_recon_ros.formats.samples import Frame, GroundTruthSource, mask_invalid_depth


class FlowArchive(GroundTruthSource):
    """MVSEC's `*_gt_flow_dist.npz`, which is far too large to load whole."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def flows(self, from_ns: int | None) -> Iterator[Frame]:
        with wrap_input_errors(self._path, *NPY_ERRORS):
            arrays = open_npz_arrays(self._path)
            parts = [arrays[f"{axis}_flow_dist"] for axis in "xy"]
            times_s = arrays["timestamps"][:]
        return iterate_flow_frames(times_s, lambda index: np.stack([part[index] for part in parts]))


class ReferenceArchive(GroundTruthSource):
    """`reference.npz`: for each `frame` index, `flow` (px/s), `depth` (m) and a `valid` mask."""

    def __init__(self, path: Path, frame_times_ns: list[int]) -> None:
        self._path, self._times_ns = path, frame_times_ns

    def flows(self, from_ns: int | None) -> Iterator[Frame]:
        return self._read_frames("flow")

    def depths(self, from_ns: int | None) -> Iterator[Frame]:
        return self._read_frames("depth")

    def _read_frames(self, name: str) -> Iterator[Frame]:
        def read_row(row: int) -> np.ndarray:
            image = values[row].astype(np.float32)
            image[~valid[row].astype(bool)] = np.nan
            return mask_invalid_depth(image) if name == "depth" else image

        with wrap_input_errors(self._path, *NPY_ERRORS):
            arrays = open_npz_arrays(self._path)
            values, valid, indices = arrays[name], arrays["valid"], arrays["frame"][:].tolist()
        for row, index in enumerate(indices):
            if 0 < index < len(self._times_ns):
                before_ns, t_ns = self._times_ns[index - 1 : index + 1]
                yield Frame(t_ns, partial(read_row, row), t_ns - before_ns)
