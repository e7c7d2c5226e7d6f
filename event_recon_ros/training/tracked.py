"""Training data for the flow refiner: DIS on `compact`'s images. It is computed on the CPU."""

import cv2
import numpy as np
import torch
from torch import Tensor

from event_recon_ros.counters import Counters
from event_recon_ros.flow.dis_tracker import DisTracker, TrackerFrame
from event_recon_ros.pipeline import FramePipeline
from event_recon_ros.settings import Settings
from event_recon_ros.simulation.simulator import Simulator
from event_recon_ros.time_units import NS_PER_S
from event_recon_ros.training.batch import TrainingBatch
from event_recon_ros.training.data import TrainingData
from event_recon_ros.training.recipe import Stage

_STRIDE = 2
_WARM_UP_STEPS, _SAMPLES_PER_EPISODE = 7, 16
_BUFFER_BATCHES, _USES_PER_SAMPLE = 8, 3
_WEIGHT_WITHOUT_EVENTS = 0.2


class TrackedSource:
    """Draws from a replay buffer. Targets hold the true displacement and each pixel's weight."""

    def __init__(
        self,
        rng: np.random.Generator,
        data: TrainingData,
        stage: Stage,
        device: torch.device,
        is_validation: bool,
    ) -> None:
        self._rng, self._data, self._stage, self._device = rng, data, stage, device
        self._atlas = data.validation_atlas if is_validation else data.atlas
        self._size_px = size_px = _STRIDE * stage.size_px
        settings = Settings(model="compact", device="cpu", buffer_events=16 * size_px**2)
        self._pipeline = FramePipeline(size_px, size_px, settings, Counters())
        self._tracker = DisTracker(size_px, size_px)
        self._buffer: list[tuple[np.ndarray, np.ndarray]] = []

    def sample_batch(self) -> TrainingBatch:
        shape = self._stage.unrolled_steps, self._stage.batch
        while (
            len(self._buffer) < shape[0] * shape[1] + _BUFFER_BATCHES * _USES_PER_SAMPLE * shape[1]
        ):
            self._buffer += self._simulate_episode() * _USES_PER_SAMPLE
        samples = [
            self._buffer.pop(self._rng.integers(len(self._buffer))) for _ in np.ndindex(shape)
        ]
        planes, targets = (
            torch.from_numpy(np.stack(part)).unflatten(0, shape).to(self._device)
            for part in zip(*samples, strict=True)
        )
        return TrainingBatch(
            planes, planes.new_ones(*shape, 1, 1, 1), {"displacement": targets}, []
        )

    def store_state(self, state: list[Tensor]) -> None:
        """The refiner has no state."""

    def _simulate_episode(self) -> list[tuple[np.ndarray, np.ndarray]]:
        pipeline, tracker, count = (
            self._pipeline,
            self._tracker,
            _WARM_UP_STEPS + _SAMPLES_PER_EPISODE,
        )
        episode = self._data.sample_episode(
            self._rng, self._size_px, count, self._atlas, self._stage.scenes
        )
        simulator = Simulator(self._rng, episode.scene, episode.sensor)
        pipeline.reset()
        previous, samples = None, []
        for duration_s, advance_px in zip(episode.durations_s, episode.advances_px, strict=True):
            step = simulator.step(round(duration_s * NS_PER_S), advance_px / duration_s)
            pipeline.add_events(step.events)
            image = pipeline.compute_result(step.t_ns, ()).image
            current = TrackerFrame(step.t_ns, tracker.downsample_image(image))
            if previous:
                weights = np.full(image.shape, _WEIGHT_WITHOUT_EVENTS, np.float32)
                weights[step.events.y, step.events.x] = 1
                flow_px = tracker.downsample_image(step.displacement_px) / _STRIDE
                target = np.stack([*cv2.split(flow_px), tracker.downsample_image(weights)])
                samples.append((tracker.build_refiner_input(current, previous), target))
            previous = current
        return samples[-_SAMPLES_PER_EPISODE:]
