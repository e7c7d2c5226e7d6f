"""A scene as a recording that is simulated as it is read."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame, GroundTruthSource
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import Pose
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.simulation.layout import Layout, build_scene
from event_recon_ros.simulation.lighting import Lighting, expose_radiance
from event_recon_ros.simulation.options import Simulation
from event_recon_ros.simulation.scene import View
from event_recon_ros.simulation.sensor import SensorModel
from event_recon_ros.simulation.simulator import Simulator, generate_speeds
from event_recon_ros.simulation.textures import draw_textures, load_photos
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_STEP_NS = 10 * NS_PER_MS
_STOP_PROBABILITY = 0.002
_MAX_STOP_STEPS = 3000
_DRAWN_TEXTURE_COUNT = 8
_MAX_DEPTH_M = 100
_DEMO_LAYOUT = Layout(16, moving_fraction=0, oscillation=(0.8, 0.5, 0.3, 0.1, 0.1, 0.1))


def demo_recording(source: RecordingOptions) -> Recording:
    """A hand-held camera in front of a wall and objects."""
    return SimulatedRecording(Simulation(seconds=8, speed=60, seed=1), source, _DEMO_LAYOUT)


class SimulatedRecording(Recording):
    """`layout` replaces the random one of `options.scene`."""

    def __init__(
        self,
        options: Simulation,
        source: RecordingOptions | None = None,
        layout: Layout | None = None,
    ) -> None:
        self._options, self.scene_ground_truth = options, SceneGroundTruth(options, layout)
        super().__init__(
            Path("the simulation"), source or RecordingOptions(), (options.width, options.height)
        )

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        options, ground_truth = self._options, self.scene_ground_truth
        rng, lighting = np.random.default_rng(options.seed), None
        if options.flicker or options.light_step != 1:
            lighting = Lighting(options.flicker, options.flicker_hz, np.log(options.light_step) / 2)
        simulator = Simulator(rng, ground_truth.scene, SensorModel.from_options(options), lighting)
        for speed in ground_truth.speeds_px_per_s:
            events = simulator.step(_STEP_NS, speed).events
            if not options.packet_loss or rng.random() >= options.packet_loss:
                yield events

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        return self.scene_ground_truth.images()

    def _read_calibration(self) -> Calibration:
        return self.scene_ground_truth.scene.calibration

    def _read_last_event_ns(self) -> int:
        return self.scene_ground_truth.end_ns

    def _open_embedded_ground_truth(self) -> GroundTruthSource:
        return self.scene_ground_truth


class SceneGroundTruth(GroundTruthSource):
    """A camera's path through a scene, with the exact image, flow, depth and pose at any time."""

    def __init__(self, options: Simulation, layout: Layout | None) -> None:
        self._options, rng = options, np.random.default_rng(options.seed)
        if options.photos:
            textures = load_photos(Path(options.photos).expanduser())
        else:
            textures = draw_textures(rng, _DRAWN_TEXTURE_COUNT)
        layout = layout or Layout.sample(rng, options.scene)
        self.scene = build_scene(rng, options.width, options.height, textures, layout)
        speeds = generate_speeds(
            rng, options.speed, _STOP_PROBABILITY * options.stops, _MAX_STOP_STEPS
        )
        step_count = max(1, round(options.seconds * NS_PER_S / _STEP_NS))
        self.speeds_px_per_s, self.end_ns = list(islice(speeds, step_count)), step_count * _STEP_NS
        self._times_ns = np.arange(step_count + 1.0) * _STEP_NS
        self._travels_px = np.cumsum([0, *self.speeds_px_per_s]) * _STEP_NS / NS_PER_S
        self._frame_ns = round(NS_PER_S / options.fps)

    def render_view(self, t_ns: float) -> View:
        return self.scene.render(float(np.interp(t_ns, self._times_ns, self._travels_px)))

    def images(self) -> Iterator[Frame]:
        return self._generate_frames(self._render_image)

    def flows(self, from_ns: int | None) -> Iterator[Frame]:
        return self._generate_frames(self._render_flow)

    def depths(self, from_ns: int | None) -> Iterator[Frame]:
        return self._generate_frames(self._render_depth)

    def poses(self, from_ns: int | None) -> Iterator[Pose]:
        """With `odometry_noise`, each step's error accumulates, as it does in odometry."""
        rng, noise = np.random.default_rng(self._options.seed), self._options.odometry_noise
        reported = previous = self.scene.compute_poses(np.zeros(1))[0]
        for t_ns, travel_px in zip(self._times_ns, self._travels_px, strict=True):
            (exact,) = self.scene.compute_poses(np.array([travel_px]))
            step, previous = np.linalg.inv(previous) @ exact, exact
            rotation, translation_m = cv2.Rodrigues(step[:3, :3])[0].ravel(), step[:3, 3]
            step[:3, :3] = cv2.Rodrigues(rng.normal(rotation, noise * np.linalg.norm(rotation)))[0]
            step[:3, 3] = rng.normal(translation_m, noise * np.linalg.norm(translation_m))
            yield Pose(int(t_ns), reported := reported @ step)

    def _generate_frames(self, render: Callable[[int], np.ndarray]) -> Iterator[Frame]:
        for t_ns in range(self._frame_ns, self.end_ns + 1, self._frame_ns):
            yield Frame(t_ns, partial(render, t_ns), self._frame_ns)

    def _render_image(self, t_ns: int) -> np.ndarray:
        radiance = self.render_view(t_ns).radiance
        return cv2.convertScaleAbs(expose_radiance(radiance, float(radiance.mean())), alpha=255)

    def _render_flow(self, t_ns: int) -> np.ndarray:
        previous, view = self.render_view(t_ns - self._frame_ns), self.render_view(t_ns)
        return view.compute_displacement(previous) * np.float32(NS_PER_S / self._frame_ns)

    def _render_depth(self, t_ns: int) -> np.ndarray:
        inverse_depth = self.render_view(t_ns).inverse_depth
        return 1 / np.where(inverse_depth > 1 / _MAX_DEPTH_M, inverse_depth, np.float32(np.nan))
