"""An ordinary video, or a directory of images, converted to events."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from event_recon_ros.errors import InputError
from event_recon_ros.events.batch import Events
from event_recon_ros.flow.dis_matcher import FlowMatcher
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame, read_gray_image
from event_recon_ros.image_ops import warp_image
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.simulation.options import Simulation
from event_recon_ros.simulation.sensor import Sensor, SensorModel
from event_recon_ros.simulation.simulator import count_renderings
from event_recon_ros.simulation.textures import find_photos
from event_recon_ros.time_units import NS_PER_S

_RADIANCE_OF_LEVEL = (np.arange(256, dtype=np.float32) / 255) ** 2.2


class VideoRecording(Recording):
    """Images between two frames are interpolated by warping both along the flow."""

    def __init__(self, path: Path, options: Simulation) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        self._file, self._options = path, options
        super().__init__(path, RecordingOptions())

    def _read_events(self, from_ns: int | None) -> Iterator[Events]:
        sensor = None
        for before, after in pairwise(self._read_frames(None)):
            first, last = before.read(), after.read()
            if first.shape != last.shape:
                raise InputError(f"the images in {self._file} differ in size")
            radiances = _RADIANCE_OF_LEVEL[first], _RADIANCE_OF_LEVEL[last]
            if sensor is None:
                rng = np.random.default_rng(self._options.seed)
                sensor = Sensor(rng, SensorModel.from_options(self._options), radiances[0])
                matcher = FlowMatcher(*first.shape[::-1])
            displacement_px = matcher.compute_displacement_px(last, first)
            fractions = np.linspace(0, 1, count_renderings(displacement_px) + 1, dtype=np.float32)[
                1:
            ]
            between = [
                _interpolate_images(*radiances, displacement_px, fraction) for fraction in fractions
            ]
            yield sensor.generate_events(between, before.t, after.t)

    def _read_frames(self, from_ns: int | None) -> Iterator[Frame]:
        if self._file.is_dir():
            for index, file in enumerate(
                sorted(find_photos(self._file), key=_get_natural_sort_key)
            ):
                yield Frame(
                    round(index * NS_PER_S / self._options.fps), partial(read_gray_image, file)
                )
            return
        video = cv2.VideoCapture(str(self._file))
        fps, index = video.get(cv2.CAP_PROP_FPS) or self._options.fps, 0
        while (image := video.read()[1]) is not None:
            yield Frame(
                round(index * NS_PER_S / fps), partial(cv2.cvtColor, image, cv2.COLOR_BGR2GRAY)
            )
            index += 1
        if not index:
            raise InputError(f"{self._file} is not a readable video")


def _interpolate_images(
    first: np.ndarray, last: np.ndarray, displacement_px: np.ndarray, fraction: np.float32
) -> np.ndarray:
    forward, backward = (
        warp_image(first, fraction * displacement_px),
        warp_image(last, (fraction - 1) * displacement_px),
    )
    blend = (1 - fraction) * forward + fraction * backward
    return np.where(np.isnan(blend), (1 - fraction) * first + fraction * last, blend)


def _get_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
