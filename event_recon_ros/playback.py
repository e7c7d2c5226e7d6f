"""Runs a whole recording, with its calibration and poses."""

import heapq
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, repeat
from os import PathLike

from event_recon_ros.counters import Counters
from event_recon_ros.depth.estimator import METRIC_OUTPUTS
from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.formats.readers.registry import open_recording
from event_recon_ros.formats.recording import Recording
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.reconstructor import Reconstructor
from event_recon_ros.results import Result
from event_recon_ros.settings import Settings
from event_recon_ros.stereo import StereoReconstructor, StereoResult
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

_LOOKAHEAD_NS = 50 * NS_PER_MS
# The two cameras' events alternate in packets of at most this duration and size.
_STEREO_PACKET_NS, _STEREO_PACKET_EVENTS = 20 * NS_PER_MS, 1 << 18


def interleave_streams(
    recording: Recording, with_motion: bool, times_ns: Iterable[int] = ()
) -> Iterator[Events | Pose | AngularVelocity | int]:
    """Yield event batches, each preceded by the frame times that cover it.

    `with_motion` adds the poses and the gyroscope's samples that cover it.
    """
    motion = (recording.poses(), recording.angular_velocities()) if with_motion else ((), ())
    others: Iterator[Pose | AngularVelocity | int] = heapq.merge(
        *motion, times_ns, key=_get_time_ns
    )
    latest_ns = None
    for events in recording.events():
        until_ns = events.end_ns() + _LOOKAHEAD_NS
        while latest_ns is None or latest_ns <= until_ns:
            if (item := next(others, None)) is None:
                break
            latest_ns = _get_time_ns(item)
            yield item
        yield events


def read_frame_times(recording: Recording, kind: str) -> Iterator[int]:
    """Return the times (ns) of the recording's "frames" or "triggers", as `kind` selects."""
    times_ns = (
        recording.triggers() if kind == "triggers" else (frame.t for frame in recording.frames())
    )
    if (first_ns := next(times_ns, None)) is None:
        name = kind.replace("frames", "grey frames")
        raise InputError(f"{recording.path} has no {name} to take the times from")
    return chain([first_ns], times_ns)


def reconstruct_interval(
    recording: Recording,
    settings: Settings,
    lead_in_s: float,
    times_ns: Iterable[int] | None,
    counts: Counters,
) -> Iterator[Result]:
    """`reconstruct`, after warming up the model state on `lead_in_s` seconds before the start."""
    if not 0 <= lead_in_s < 1e9:
        raise InputError(f"--lead-in must be from 0 to 1e9 seconds, not {lead_in_s}")
    if times_ns is None:
        if not recording.options.duration:
            raise InputError("--lead-in needs a duration")
        shift_ns = round(settings.shift_ms * NS_PER_MS)
        times_ns = range(
            recording.start_ns + shift_ns,
            recording.start_ns + round(recording.options.duration * NS_PER_S) + 1,
            shift_ns,
        )
    extended = recording.seek_to(recording.start_ns - round(lead_in_s * NS_PER_S))
    return reconstruct(
        extended,
        replace(settings, shift_ms=max(settings.shift_ms, Settings.shift_ms)),
        times_ns,
        counts,
    )


def reconstruct(
    recording: Recording | str | PathLike[str],
    settings: Settings | None = None,
    times_ns: Iterable[int] | None = None,
    counts: Counters | None = None,
) -> Iterator[Result]:
    """Yield a `Result` every `shift_ms`, or at each of `times_ns` (ascending, in nanoseconds).

    `recording` is an open recording or a path. Its calibration and poses are applied. `counts`,
    if given, accumulates the event and frame counters. A recording that was opened with
    `camera="stereo"` gives the left camera's results, with stereo depth and `Result.right`.
    """
    if isinstance(recording, (str, PathLike)):
        recording = open_recording(recording)
    if not isinstance(recording, Recording):
        raise InputError(f"recording must be a Recording or a path, not {type(recording).__name__}")
    if not isinstance(settings, Settings | None):
        raise InputError(f"settings must be a Settings, not {type(settings).__name__}")
    if recording.right:
        pairs = _reconstruct_pairs(recording, recording.right, settings, times_ns, counts)
        yield from (replace(pair.left, right=pair.right) for pair in pairs)
        return
    size = recording.width, recording.height
    reconstructor = Reconstructor(*size, settings, frame_times_ns=times_ns, counts=counts)
    needs_poses = not METRIC_OUTPUTS.isdisjoint(reconstructor.outputs)
    needs_calibration = needs_poses or reconstructor.settings.rectify
    calibration = (
        recording.calibration if needs_calibration else recording.get_optional_calibration()
    )
    if calibration:
        reconstructor.set_calibration(calibration)
    elif reconstructor.settings.rectify:
        raise InputError(f"rectify needs a calibration, and {recording.path} has none")
    for events in _feed_motion(recording, reconstructor):
        yield from reconstructor.stream(events)
    yield from reconstructor.finish()
    reconstructor.counts.add_counts(recording.counts)
    if needs_poses and reconstructor.depth_unavailable_reason:
        logging.getLogger(__name__).warning(
            "no depth in metres: %s", reconstructor.depth_unavailable_reason
        )


def _reconstruct_pairs(
    left: Recording,
    right: Recording,
    settings: Settings | None,
    times_ns: Iterable[int] | None,
    counts: Counters | None,
) -> Iterator[StereoResult]:
    if not (left.calibration and right.calibration):
        raise InputError(
            f"camera=stereo needs a calibration of both cameras, and {left.path} has none"
        )
    for camera, calibration in ((left, left.calibration), (right, right.calibration)):
        if mismatch := calibration.describe_size_mismatch(camera.width, camera.height):
            raise InputError(f"{camera.camera} camera: {mismatch}")
    stereo = StereoReconstructor(
        left.calibration, right.calibration, settings, frame_times_ns=times_ns, counts=counts
    )

    left_packets, right_packets = (
        chain.from_iterable(map(_split_packets, batches))
        for batches in (_feed_motion(left, stereo), right.events())
    )
    for push, packet in heapq.merge(
        zip(repeat(stereo.push_left), left_packets),
        zip(repeat(stereo.push_right), right_packets),
        key=lambda entry: entry[1].end_ns(),
    ):
        yield from push(packet)
    yield from stereo.flush()
    stereo.right_counts.frames = stereo.right_counts.skipped_frames = 0
    for camera_counts in (left.counts, right.counts, stereo.right_counts):
        stereo.left_counts.add_counts(camera_counts)


def _feed_motion(
    recording: Recording, reconstructor: Reconstructor | StereoReconstructor
) -> Iterator[Events]:
    """Yield event batches, after adding the motion that `reconstructor` needs for them."""
    for item in interleave_streams(recording, not METRIC_OUTPUTS.isdisjoint(reconstructor.outputs)):
        if isinstance(item, Events):
            yield item
        elif isinstance(item, Pose):
            reconstructor.add_pose(item)
        elif isinstance(item, AngularVelocity):
            reconstructor.add_angular_velocity(item)


def _split_packets(events: Events) -> Iterator[Events]:
    return events.split_packets(_STEREO_PACKET_NS, _STEREO_PACKET_EVENTS)


def _get_time_ns(item: Pose | AngularVelocity | int) -> int:
    return item.t if isinstance(item, Pose | AngularVelocity) else item
