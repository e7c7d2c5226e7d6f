"""Reconstructs two cameras at identical times, with metric depth that needs no poses."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import tee
from typing import Any

import numpy as np

from event_recon_ros.counters import Counters
from event_recon_ros.depth.fusion import fuse_depths
from event_recon_ros.depth.stereo_matcher import StereoMatcher
from event_recon_ros.events.batch import Events
from event_recon_ros.geometry.calibration import Calibration
from event_recon_ros.geometry.poses import AngularVelocity, Pose
from event_recon_ros.geometry.stereo_rig import StereoRig
from event_recon_ros.reconstructor import Reconstructor
from event_recon_ros.results import Result
from event_recon_ros.settings import Settings

STEREO_OUTPUTS = frozenset({"depth", "confidence"})
_MAX_UNPAIRED_FRAMES = 128


@dataclass(frozen=True)
class StereoResult:
    """Both cameras' frames at one time.

    `left` has the requested outputs, with stereo fused into its `depth` and `confidence`. `right`
    has the image only. `rectified_images` are the left and right images of `rig`'s virtual cameras.
    """

    left: Result
    right: Result
    rectified_images: tuple[np.ndarray, np.ndarray]
    rig: StereoRig


def select_left_outputs(outputs: Collection[str], has_poses: bool) -> set[str]:
    """Return the outputs to compute from the left camera alone, so that a pair gives `outputs`."""
    if has_poses and STEREO_OUTPUTS.intersection(outputs):
        return set(outputs) | STEREO_OUTPUTS
    return set(outputs) - STEREO_OUTPUTS


def add_stereo_depth(
    left: Result, matcher: StereoMatcher, rectified_images: tuple[np.ndarray, np.ndarray]
) -> Result:
    """Return `left` with stereo depth and confidence, fused with its own if it has both."""
    depth, confidence = matcher.estimate_depth(*rectified_images)
    if left.depth is not None and left.confidence is not None:
        depth, confidence = fuse_depths(depth, confidence, left.depth, left.confidence)
    return replace(left, depth=depth, confidence=confidence)


class StereoReconstructor:
    """Holds the state of two cameras that share a clock. Use it from one thread at a time.

    `right.to_left_camera` must be set. Frames are at multiples of `shift_ms`, or at
    `frame_times_ns`. Push the two streams alternately: a frame waits for its partner, and is
    counted as skipped if none arrives. `counts` accumulates the left camera's counters.
    """

    def __init__(
        self,
        left: Calibration,
        right: Calibration,
        settings: Settings | None = None,
        *,
        frame_times_ns: Iterable[int] | None = None,
        counts: Counters | None = None,
    ) -> None:
        settings = settings or Settings(outputs=("image", "depth"))
        self.left_counts, self.right_counts = counts or Counters(), Counters()
        self._left, self._right = (
            Reconstructor(
                *(camera.width, camera.height, settings),
                frame_times_ns=None if frame_times_ns is None else times_ns,
                counts=counters,
                align_frames=True,
            )
            for camera, counters, times_ns in zip(
                (left, right),
                (self.left_counts, self.right_counts),
                tee(() if frame_times_ns is None else frame_times_ns),
                strict=True,
            )
        )
        self.outputs, self._right.outputs = settings.outputs, ("image",)
        self._matcher = StereoMatcher(
            self._left.set_calibration(left), self._right.set_calibration(right)
        )
        self._queues: tuple[deque[Result], deque[Result]] = deque(), deque()
        self._has_poses = False

    def add_pose(self, pose: Pose) -> None:
        """Add a pose of the left camera. Depth from motion then complements stereo."""
        self._left.add_pose(pose)
        self._has_poses = True

    def add_angular_velocity(self, sample: AngularVelocity) -> None:
        """Add a gyroscope's sample, about the left camera's axes."""
        self._left.add_angular_velocity(sample)

    def push_left(self, events: Events) -> list[StereoResult]:
        """Return the pairs that these events of the left camera complete."""
        self._select_left_outputs()
        return self._pair_results(self._left.push(events), [])

    def push_right(self, events: Events) -> list[StereoResult]:
        """Return the pairs that these events of the right camera complete."""
        return self._pair_results([], self._right.push(events))

    def flush(self) -> list[StereoResult]:
        """Complete the last frame of both cameras without waiting for later events."""
        self._select_left_outputs()
        return self._pair_results(self._left.flush(), self._right.flush())

    def reset(self) -> None:
        """Clear the state, the poses and the time."""
        for reconstructor, queue in zip((self._left, self._right), self._queues, strict=True):
            reconstructor.reset()
            queue.clear()
        self._has_poses = False

    def _select_left_outputs(self) -> None:
        self._left.outputs = tuple(select_left_outputs(self.outputs, self._has_poses))

    def _pair_results(self, left: list[Result], right: list[Result]) -> list[StereoResult]:
        """Pair frames by time. Those queued before a pair can no longer get a partner."""
        pairs = []
        counts = self.left_counts, self.right_counts
        for side, results in enumerate((left, right)):
            own, other = self._queues[side], self._queues[1 - side]
            for result in results:
                index = next((i for i, frame in enumerate(other) if frame.t == result.t), None)
                if index is None:
                    own.append(result)
                    if len(own) > _MAX_UNPAIRED_FRAMES:
                        own.popleft()
                        counts[side].skipped_frames += 1
                    continue
                counts[side].skipped_frames += len(own)
                counts[1 - side].skipped_frames += index
                own.clear()
                partner = [other.popleft() for _ in range(index + 1)][-1]
                pairs.append((partner, result) if side else (result, partner))
        return [self._build_result(*pair) for pair in pairs]

    def _build_result(self, left: Result, right: Result) -> StereoResult:
        images = self._matcher.rectify_images(left.image, right.image)
        if STEREO_OUTPUTS.intersection(self.outputs):
            left = add_stereo_depth(left, self._matcher, images)
            unrequested: dict[str, Any] = dict.fromkeys(STEREO_OUTPUTS.difference(self.outputs))
            left = replace(left, **unrequested)
        return StereoResult(left, right, images, self._matcher.rig)
