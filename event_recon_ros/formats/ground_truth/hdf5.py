"""MVSEC's HDF5 ground truth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.formats import mvsec
from event_recon_ros.formats.containers.hdf5 import (
    open_hdf5_file,
    read_timed_frames,
    read_timed_rows,
)
from event_recon_ros.formats.samples import (
    LEFT_CAMERA,
    Frame,
    GroundTruthSource,
    mask_invalid_depth,
)
from event_recon_ros.geometry.poses import Pose


class MvsecGroundTruth(GroundTruthSource):
    """The poses, flow and depth of one camera in `<sequence>_gt.hdf5`."""

    def __init__(self, path: Path, camera: str) -> None:
        self._file, self._is_left = open_hdf5_file(path), camera == "left"
        if "davis/left" not in self._file:
            raise InputError(f"{path} is not MVSEC's ground truth: it has no davis/left")
        self._pose_name = mvsec.select_pose_name(path)
        self._camera = self._file.get(f"davis/{camera}", {})

    def poses(self, from_ns: int | None) -> Iterator[Pose]:
        left = self._file["davis/left"]
        name = next((name for name in (self._pose_name, "pose") if name in left), "odometry")
        for t_ns, matrix in read_timed_rows(left, name):
            if np.isfinite(matrix).all() and (from_ns is None or t_ns >= from_ns):
                yield Pose(t_ns, matrix, "" if self._is_left else LEFT_CAMERA)

    def flows(self, from_ns: int | None) -> Iterator[Frame]:
        if "flow_dist" not in self._camera:
            return iter(())
        return mvsec.iterate_flow_frames(
            self._camera["flow_dist_ts"][:], self._camera["flow_dist"].__getitem__
        )

    def depths(self, from_ns: int | None) -> Iterator[Frame]:
        return read_timed_frames(self._camera, "depth_image_raw", mask_invalid_depth)
