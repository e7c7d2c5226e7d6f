"""Seeded scenes of a wall and a box with exact depth, and faults to inject into their poses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from event_recon_ros import Calibration, Events, Pose, Reconstructor, Result, Settings
from event_recon_ros.simulation.sensor import Sensor, SensorModel
from event_recon_ros.simulation.textures import draw_textures
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

PINHOLE = Calibration(240, 180, 200, 200, 119.5, 89.5)
SENSOR = SensorModel(on_threshold=0.2, off_threshold=0.2)
_RENDER_INTERVAL_NS, _POSE_INTERVAL_NS = 10 * NS_PER_MS, 10 * NS_PER_MS
Vector = tuple[float, float, float]
PoseFault = Callable[[list[Pose]], list[Pose]]


@dataclass(frozen=True)
class Scene:
    """Planes that face the initial camera. Each callable takes the time in seconds.

    `position` and `box` (the centre of a square) are in metres. `rotation` is a rotation vector.
    `seed` selects the textures and the noise, and `speed` scales the passage of time.
    """

    duration_s: float
    position: Callable[[float], Vector]
    rotation: Callable[[float], Vector] = lambda _: (0, 0, 0)
    box: Callable[[float], Vector] | None = None
    illumination: Callable[[float], float] = lambda _: 1
    wall_m: float = 2.0
    box_side_m: float = 0.4
    calibration: Calibration = PINHOLE
    sensor: SensorModel = SENSOR
    seed: int = 0
    speed: float = 1.0

    @property
    def duration_ns(self) -> int:
        return round(self.duration_s / self.speed * NS_PER_S)

    def get_pose(self, t_ns: int) -> Pose:
        matrix, t_s = np.eye(4), self.speed * t_ns / NS_PER_S
        matrix[:3, :3] = cv2.Rodrigues(np.array(self.rotation(t_s), float))[0]
        matrix[:3, 3] = self.position(t_s)
        return Pose(t_ns, matrix)

    def get_poses(self) -> list[Pose]:
        margin_ns = 200 * NS_PER_MS
        times_ns = range(-margin_ns, self.duration_ns + margin_ns, _POSE_INTERVAL_NS)
        return [self.get_pose(t_ns) for t_ns in times_ns]

    def render(self, t_ns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the radiance and the depth in metres, as H x W float32."""
        matrix, t_s = self.get_pose(t_ns).matrix, self.speed * t_ns / NS_PER_S
        x, y, z = cv2.split(cv2.transform(_get_rays(self.calibration), matrix[:3, :3]))
        wall_texture, box_texture = _get_textures(self.seed)

        def intersect(centre: Vector, texture: np.ndarray, texel_m: float) -> list[np.ndarray]:
            offset = (matrix[:3, 3] - centre).astype(np.float32)
            depth = -offset[2] / z
            u, v = offset[0] + depth * x, offset[1] + depth * y
            radiance = cv2.remap(
                texture, u / texel_m, v / texel_m, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
            )
            return [radiance, depth, np.maximum(np.abs(u), np.abs(v))]

        radiance, depth, _ = intersect((-1, -1, self.wall_m), wall_texture, self.wall_m / 160)
        if self.box:
            box_radiance, box_depth, radius = intersect(self.box(t_s), box_texture, 0.008)
            alpha = ((self.box_side_m / 2 - radius) * self.calibration.fx / box_depth).clip(0, 1)
            radiance += alpha * (box_radiance - radiance)
            depth = np.where(alpha > 0.5, box_depth, depth)
        return radiance * np.float32(self.illumination(t_s)), depth


@lru_cache(maxsize=4)
def _get_rays(calibration: Calibration) -> np.ndarray:
    return np.insert(calibration.compute_rays(), 2, 1, axis=2)


@lru_cache(maxsize=4)
def _get_textures(seed: int) -> np.ndarray:
    textures = 0.05 + draw_textures(np.random.default_rng(seed), 2).astype(np.float32) / 400
    # The box samples the texture around its origin, which is the least typical part.
    return np.roll(textures, 100, axis=(1, 2))


@lru_cache(maxsize=4)
def simulate_events(scene: Scene) -> list[Events]:
    """Return the scene's events, in packets of 10 ms."""
    sensor = Sensor(np.random.default_rng(scene.seed), scene.sensor, scene.render(0)[0])
    step_ns = _RENDER_INTERVAL_NS
    return [
        sensor.generate_events([scene.render(t_ns + step_ns)[0]], t_ns, t_ns + step_ns)
        for t_ns in range(0, scene.duration_ns, step_ns)
    ]


def reconstruct_scene(
    scene: Scene, poses: list[Pose], settings: Settings
) -> Iterator[tuple[Result, Reconstructor]]:
    """Yield each result. The nth pose arrives when the nth of `scene.get_poses()` is measured."""
    calibration = scene.calibration
    reconstructor = Reconstructor(calibration.width, calibration.height, settings)
    reconstructor.set_calibration(calibration)
    arrivals = [(exact.t, pose) for exact, pose in zip(scene.get_poses(), poses, strict=False)]
    for events in filter(len, simulate_events(scene)):
        while arrivals and arrivals[0][0] <= events.t[-1] + _POSE_INTERVAL_NS:
            reconstructor.add_pose(arrivals.pop(0)[1])
        for result in reconstructor.push(events):
            yield result, reconstructor


def transform_poses(get_error: Callable[[float], tuple[float, ...]]) -> PoseFault:
    """Add `get_error(t_s)`: x, y, z in metres, then a rotation vector in the camera's frame."""

    def transform(pose: Pose) -> Pose:
        error, matrix = np.array(get_error(pose.t / NS_PER_S), float), pose.matrix.copy()
        matrix[:3, 3] += error[:3]
        matrix[:3, :3] = matrix[:3, :3] @ cv2.Rodrigues(error[3:])[0]
        return replace(pose, matrix=matrix)

    return lambda poses: list(map(transform, poses))


def add_noise(position_std_m: float, rotation_std_rad: float) -> PoseFault:
    def apply(poses: list[Pose]) -> list[Pose]:
        rng, std = np.random.default_rng(0), np.repeat([position_std_m, rotation_std_rad], 3)
        return transform_poses(lambda _: tuple(rng.normal(0, std)))(poses)

    return apply


def restamp_poses(get_stamp_ms: Callable[[float], float]) -> PoseFault:
    return lambda poses: [
        replace(pose, t=round(get_stamp_ms(pose.t / NS_PER_MS) * NS_PER_MS)) for pose in poses
    ]


def repeat_poses(count: int) -> PoseFault:
    """Republish every `count`th measurement under the stamps of the following ones."""
    return lambda poses: [
        replace(pose, matrix=poses[index - index % count].matrix)
        for index, pose in enumerate(poses)
    ]
