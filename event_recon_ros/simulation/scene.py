"""A 3D scene of textured planes, and the camera that moves through it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.simulation.render import render_displacement, render_view
from event_recon_ros.simulation.textures import TextureAtlas


@dataclass(frozen=True)
class View:
    """The scene at one point of the camera's path. The first three arrays are H x W."""

    radiance: np.ndarray
    inverse_depth: np.ndarray
    surface_indices: np.ndarray
    projections: np.ndarray
    camera_to_world: np.ndarray

    def compute_displacement(self, previous: "View") -> np.ndarray:
        """Return H x W x 2: each of this view's pixels' motion since `previous`, in px."""
        return render_displacement(previous.projections, self.projections, self.surface_indices)


@dataclass(frozen=True)
class Scene:
    """All motion is a function of `travel_px`, which is roughly the image motion so far.

    `surfaces` has the dtype `SURFACE`. `camera_motion` is 6 x 3 x 3: the amplitude, angular
    frequency (rad/px) and phase of three sines, for the position (m) and the rotation vector (rad).
    """

    width: int
    height: int
    camera_matrix: np.ndarray
    atlas: TextureAtlas
    surfaces: np.ndarray
    camera_motion: np.ndarray
    drift_m_per_px: np.ndarray

    @property
    def calibration(self) -> Calibration:
        (fx, _, cx), (_, fy, cy), _ = self.camera_matrix.tolist()
        return Calibration(self.width, self.height, fx, fy, cx, cy)

    def compute_poses(self, travels_px: np.ndarray) -> np.ndarray:
        """Return count x 4 x 4 camera-to-world matrices."""
        amplitude, frequency, phase = np.moveaxis(self.camera_motion, -1, 0)
        motion = (amplitude * np.sin(frequency * travels_px[:, None, None] + phase)).sum(-1)
        poses = np.tile(np.eye(4), (len(travels_px), 1, 1))
        poses[:, :3, :3] = Rotation.from_rotvec(motion[:, 3:]).as_matrix()
        poses[:, :3, 3] = motion[:, :3] + self.drift_m_per_px * travels_px[:, None]
        return poses

    def compute_cameras(self, poses: np.ndarray) -> np.ndarray:
        """Return count x 3 x 4 cameras, as `project_surface` takes them."""
        projections = self.camera_matrix @ poses[:, :3, :3].swapaxes(1, 2)
        return np.concatenate([projections, poses[:, :3, 3:]], 2)

    def render(self, travel_px: float) -> View:
        poses, atlas = self.compute_poses(np.array([travel_px])), self.atlas
        camera, size = self.compute_cameras(poses)[0], (self.width, self.height)
        rendered = render_view(
            self.surfaces, camera, float(travel_px), atlas.mipmaps, atlas.size, *size
        )
        return View(*rendered, poses[0])
