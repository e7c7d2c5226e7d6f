"""Counts how many of DETR's detections on reference frames recur on reconstructions.

Needs `pip install transformers timm`. Reconstructions and detections are cached under --out.
"""

import hashlib
import json
from collections import Counter, defaultdict
from functools import cache, partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from common import FIRST_SEED, run_parts
from transformers import pipeline

from event_recon_ros import Settings, open_recording, reconstruct
from event_recon_ros.evaluation.evaluator import get_evaluation_settings
from event_recon_ros.formats.recording import Recording
from event_recon_ros.formats.samples import Frame, read_gray_image
from event_recon_ros.postprocessing import ImagePostprocessor, PostprocessingOptions
from event_recon_ros.recording_options import RecordingOptions
from event_recon_ros.simulation.sensor import Sensor, SensorModel
from event_recon_ros.simulation.textures import find_photos
from event_recon_ros.time_units import NS_PER_MS, NS_PER_S

SIZE, AMPLITUDE_PX = np.array([346, 260]), 24
FRAME_NS, FRAME_COUNT, RENDERINGS_PER_FRAME = 33 * NS_PER_MS, 36, 4
MEAN_RADIANCE = 0.3
MIN_SCORE = 0.7


class PhotoRecording(Recording):
    """A photograph that oscillates in front of a random sensor. `seed` selects both."""

    def __init__(self, path, seed):
        photo = read_gray_image(path)
        scale = max((SIZE + 2 * AMPLITUDE_PX) / photo.shape[::-1])
        self._photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        self._seed = seed
        self._frequencies_hz, self._phases = np.random.default_rng([seed, 0]).uniform(
            [[0.3], [0]], [[0.8], [2 * np.pi]], (2, 2)
        )
        super().__init__(path, RecordingOptions(), tuple(SIZE.tolist()))

    def _read_events(self, from_ns):
        radiance = (self._photo / np.float32(255)) ** 2.2
        radiance *= MEAN_RADIANCE / radiance.mean()
        rng = np.random.default_rng([self._seed, 1])
        sensor = Sensor(rng, SensorModel.sample(rng), self._crop_view(radiance, 0))
        for start_ns in range(0, (FRAME_COUNT + 1) * FRAME_NS, FRAME_NS):
            times_ns = np.linspace(start_ns, start_ns + FRAME_NS, RENDERINGS_PER_FRAME + 1)[1:]
            views = [self._crop_view(radiance, t_ns) for t_ns in times_ns]
            yield sensor.generate_events(views, start_ns, start_ns + FRAME_NS)

    def _read_frames(self, from_ns):
        for t_ns in range(FRAME_NS, (FRAME_COUNT + 1) * FRAME_NS, FRAME_NS):
            yield Frame(t_ns, partial(self._crop_view, self._photo, t_ns))

    def _crop_view(self, image, t_ns):
        angles = 2 * np.pi * self._frequencies_hz * t_ns / NS_PER_S + self._phases
        centre = np.subtract(image.shape[::-1], 1) / 2 + AMPLITUDE_PX * np.sin(angles)
        return cv2.getRectSubPix(image, SIZE.tolist(), centre.tolist())


def score_validation(arguments):
    return score_models(arguments, create_photo_cases(arguments, is_validation=True))


def score_test(arguments):
    return score_models(arguments, create_photo_cases(arguments, is_validation=False))


def score_slider_depth(arguments):
    recording = open_recording(arguments.data / "recordings" / "slider_depth")
    frames = [frame for frame in recording.frames() if frame.t > NS_PER_S][::4]
    return score_models(arguments, [(recording, frames)])


def create_photo_cases(arguments, is_validation):
    """Return (recording, scored frames) pairs. Every third photograph is for validation."""
    recordings = [
        PhotoRecording(path, FIRST_SEED + index)
        for index, path in enumerate(find_photos(Path(arguments.photos)))
        if (index % 3 == 0) == is_validation
    ]
    return [(recording, list(recording.frames())[-1:]) for recording in recordings]


def score_models(arguments, cases):
    detect = partial(detect_objects, cache_directory=arguments.out / "detections")
    rows = defaultdict(Counter)
    for (recording, frames), model in product(cases, arguments.models):
        intensities = reconstruct_frames(recording, model, arguments.out / "reconstructions")
        for suffix, tone_mapping in (("", False), (", tone-mapped", True)):
            images = postprocess_frames(intensities, tone_mapping)
            for frame in frames:
                counts = count_matches(detect(frame.read()), detect(images[frame.t]))
                rows[Path(model).stem + suffix].update(counts)
    return rows


def reconstruct_frames(recording, model, cache_directory):
    """Return the linear float32 image at each frame time (ns) of `recording`."""
    path = cache_directory / Path(model).stem / f"{recording.path.name}.npz"
    if not path.exists():
        settings = get_evaluation_settings(Settings(model=model, bits="32"))
        results = reconstruct(recording, settings, [frame.t for frame in recording.frames()])
        images = {str(result.t): result.image for result in results}
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **images)
    with np.load(path) as images:
        return {int(t_ns): image for t_ns, image in images.items()}


def postprocess_frames(intensities, tone_mapping):
    shift_ms = np.median(np.diff(list(intensities))) / NS_PER_MS
    options = PostprocessingOptions(tone_mapping=tone_mapping, shift_ms=shift_ms)
    height, width = next(iter(intensities.values())).shape
    postprocessor = ImagePostprocessor(width, height, options, None)
    return {t_ns: postprocessor.process_image(image) for t_ns, image in intensities.items()}


def detect_objects(image, cache_directory):
    path = cache_directory / f"{hashlib.sha256(image.tobytes()).hexdigest()}.json"
    if not path.exists():
        detections = load_detector()(PIL.Image.fromarray(image).convert("RGB"), threshold=0.3)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(detections))
    return [d for d in json.loads(path.read_text()) if d["score"] > MIN_SCORE]


@cache
def load_detector():
    detector = pipeline("object-detection", "facebook/detr-resnet-50")
    detector.image_processor.size = {"shortest_edge": 480, "longest_edge": 800}
    return detector


def count_matches(expected, actual):
    return Counter(
        reference=len(expected),
        recalled=sum(any(is_same_detection(a, b) for b in actual) for a in expected),
        false=sum(not any(is_same_detection(a, b) for a in expected) for b in actual),
    )


def is_same_detection(first, second):
    """Return whether the labels are equal and the boxes have an IoU of at least 0.5."""
    a, b = (
        np.array(list(detection["box"].values())).reshape(2, 2) for detection in (first, second)
    )
    intersection = np.prod((np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(0))
    return first["label"] == second["label"] and 3 * intersection >= np.prod(a[1] - a[0]) + np.prod(
        b[1] - b[0]
    )


if __name__ == "__main__":
    parts = {"validation": score_validation, "test": score_test, "slider_depth": score_slider_depth}
    run_parts(parts, __doc__)
