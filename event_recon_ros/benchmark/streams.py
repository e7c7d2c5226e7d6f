"""Event streams for benchmarks."""

from itertools import islice

import numpy as np

from event_recon_ros.events.batch import Events
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.slicing import slice_events
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import Pose, Trajectory
from event_recon_ros.simulation.layout import Layout, build_scene
from event_recon_ros.simulation.sensor import SensorModel
from event_recon_ros.simulation.simulator import Simulator
from event_recon_ros.simulation.textures import draw_textures
from event_recon_ros.time_units import NOMINAL_STEP_NS, NS_PER_S

STEP_NS = NOMINAL_STEP_NS
EVENTS_PER_PIXEL = {"busy": 1 / 3, "quiet": 1 / 100}
_LAYOUT = Layout(object_count=10, moving_fraction=0, oscillation=(0.9, 0.4, 0, 0, 0, 0))
# A calibration, and for each step of STEP_NS its events and the pose at its end.
Stream = tuple[Calibration, list[tuple[Pose, Events]]]


def create_scene_stream(width: int, height: int, kind: str, steps: int) -> Stream:
    """Simulate a stream at the rate that `EVENTS_PER_PIXEL` gives for `kind`."""
    events_per_s = EVENTS_PER_PIXEL[kind] * width * height * NS_PER_S / STEP_NS
    return simulate_stream(width, height, events_per_s, steps)


def simulate_stream(width: int, height: int, events_per_s: float, steps: int) -> Stream:
    """Simulate a moving scene, subsampled or padded with noise to exactly `events_per_s`."""
    rng = np.random.default_rng(0)
    scene = build_scene(rng, width, height, draw_textures(rng, 4), _LAYOUT)
    simulator = Simulator(rng, scene, SensorModel())
    event_count = round(events_per_s * STEP_NS / NS_PER_S)
    stream = []
    for _ in range(steps):
        step = simulator.step(STEP_NS, 80)
        noise_count = max(0, event_count - len(step.events))
        limits = (STEP_NS, width, height, 2)
        age_ns, x, y, p = (rng.integers(limit, size=noise_count) for limit in limits)
        noise = Events(step.t_ns - 1 - age_ns, x, y, 2 * p - 1)
        events = Events.concatenate([step.events, noise])
        events = events[rng.choice(len(events), event_count, replace=False)]
        stream.append((Pose(step.t_ns, step.camera_to_world), events[events.t.argsort()]))
    return scene.calibration, stream


def read_recorded_stream(recording: Recording, steps: int) -> Stream:
    """Read `steps` steps, with a pinhole calibration and identity poses if there are none."""
    width, height = recording.width, recording.height
    calibration = recording.calibration or Calibration(
        width, height, width, width, width / 2, height / 2
    )
    times_ns = [recording.start_ns + index * STEP_NS for index in range(steps + 1)]
    trajectory = Trajectory()
    for pose in islice(recording.poses(), 1000 * steps):
        trajectory.add(pose)
    poses = (
        Pose(t_ns, np.eye(4) if (matrix := trajectory.interpolate_pose(t_ns)) is None else matrix)
        for t_ns in times_ns[1:]
    )
    pairs = zip(poses, slice_events(recording, times_ns), strict=True)
    return calibration, [(pose, events) for pose, events in pairs if len(events)]
