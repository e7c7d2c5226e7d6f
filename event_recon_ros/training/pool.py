"""Running episodes, with their sensor and network state on the training device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from event_recon_ros.simulation import batch_kernels
from event_recon_ros.simulation.batch import BatchSimulator, EpisodeCursor, upload_array
from event_recon_ros.simulation.batch_kernels import SUBSTEP_COUNT
from event_recon_ros.simulation.lighting import EXPOSURE_TIME_CONSTANT_S, expose_radiance
from event_recon_ros.simulation.sampling import sample_log_uniform
from event_recon_ros.training.augmentation import (
    sample_transform,
    transform_images,
    transform_vectors,
)
from event_recon_ros.training.batch import TrainingBatch
from event_recon_ros.training.data import TrainingData
from event_recon_ros.training.recipe import Stage
from event_recon_ros.training.recorded import RecordedStep
from event_recon_ros.training.stacking import StackingParameters, sample_stacking, stack_counts
from event_recon_ros.training.targets import encode_targets, get_ground_truth_names

# A window that overlaps earlier steps reaches back at most this many.
_HISTORY_STEPS = 8
# A CPU simulates about as slowly as it trains, so it reuses each clip with other augmentations.
_CPU_USES_PER_CLIP = 3
VALIDATION_STEPS = 48


@dataclass
class _Slot:
    """One running episode. It has either a `cursor` or `recorded_steps`."""

    cursor: EpisodeCursor | None
    recorded_steps: Iterator[RecordedStep] | None
    remaining_clips: int
    stacking: StackingParameters
    transforms: list[np.ndarray]
    target_name: str = ""


class _Clip(NamedTuple):
    """Slot-major tensors before augmentation. `window_steps` is each stack's length in steps."""

    planes: Tensor
    durations_s: Tensor
    window_steps: Tensor
    ground_truth: dict[str, Tensor]
    is_running: Tensor


@dataclass
class _Group:
    """The episodes of one batch. Tensors are slot-major, and each use has a network state."""

    slots: dict[int, _Slot]
    pixel_states: Tensor
    mean_radiance: Tensor
    history: list[Tensor]
    states: list[list[Tensor]]
    clip: _Clip | None = None


class EpisodePool:
    """State persists from batch to batch, so the network meets longer runs than it unrolls.

    With `is_validation`, there is one group of simulated episodes with held-out textures.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        data: TrainingData,
        stage: Stage,
        device: torch.device,
        is_validation: bool = False,
    ) -> None:
        self._rng, self._data, self._stage, self._device = rng, data, stage, device
        self._is_validation = is_validation
        self._atlas = data.validation_atlas if is_validation else data.atlas
        self._simulator = BatchSimulator(self._atlas, device)
        self._is_augmented = not is_validation and bool(
            data.recipe.mirrors or data.recipe.rotation_deg
        )
        self._use_count = _CPU_USES_PER_CLIP if self._is_augmented and device.type == "cpu" else 1
        group_count = 1 if is_validation else data.recipe.episode_groups
        groups = [self._create_group() for _ in range(group_count)]
        self._schedule = cycle(product(range(self._use_count), groups))
        self._use, self._group = 0, groups[0]

    def sample_batch(self) -> TrainingBatch:
        self._use, self._group = use, group = next(self._schedule)
        if use == 0:
            group.clip = self._generate_clip(group)
        assert group.clip
        planes, durations_s, window_steps, ground_truth, is_running = group.clip
        if self._is_augmented:
            matrices = self._upload([slot.transforms[use] for slot in group.slots.values()])
            planes, ground_truth = transform_images(planes, matrices, 0), dict(ground_truth)
            for name, values in ground_truth.items():
                values = transform_images(values, matrices, torch.nan)
                ground_truth[name] = (
                    transform_vectors(values, matrices) if name == "flow" else values
                )
        targets = encode_targets(self._data.spec, ground_truth, window_steps[..., None, None, None])
        return TrainingBatch(
            planes.transpose(0, 1),
            durations_s.T[..., None, None, None],
            {name: values.transpose(0, 1) for name, values in targets.items()},
            [_mask_slots(part, is_running) for part in group.states[use]],
        )

    def store_state(self, state: list[Tensor]) -> None:
        self._group.states[self._use] = [part.detach().nan_to_num(0, 0, 0) for part in state]

    def _generate_clip(self, group: _Group) -> _Clip:
        spec, step_count = self._data.spec, self._stage.unrolled_steps
        is_running = self._upload(self._restart_finished_episodes(group)).bool()
        slots = list(group.slots.values())
        counts, durations_s, ground_truth = self._advance_episodes(slots, group, is_running)
        inputs = [counts, durations_s.repeat_interleave(SUBSTEP_COUNT, 1) / SUBSTEP_COUNT]
        if spec.takes_overlap:
            pairs = zip(group.history, inputs, strict=True)
            inputs = [torch.cat([_mask_slots(old, is_running), new], 1) for old, new in pairs]
            group.history = [part[:, counts.shape[1] :] for part in inputs]
        parameters = self._upload([slot.stacking for slot in slots])
        planes, windows_s = stack_counts(inputs[0], inputs[1], parameters, spec, step_count)
        return _Clip(planes, durations_s, windows_s / durations_s, ground_truth, is_running)

    def _create_group(self) -> _Group:
        def allocate(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(self._stage.batch, *shape, dtype=dtype, device=self._device)

        spec, size = self._data.spec, (self._stage.size_px,) * 2
        history_length = _HISTORY_STEPS * SUBSTEP_COUNT * spec.takes_overlap
        history = [allocate(history_length, *size, dtype=torch.int8), allocate(history_length)]
        state = [allocate(*shape[1:]) for shape in spec.get_state_shapes(size)]
        return _Group({}, allocate(3, *size), allocate(), history, [state] * self._use_count)

    def _restart_finished_episodes(self, group: _Group) -> list[bool]:
        """Return whether each slot continues its episode."""
        is_running = []
        for index in range(self._stage.batch):
            is_running.append(index in group.slots and group.slots[index].remaining_clips > 0)
            if not is_running[-1]:
                group.slots[index] = self._start_episode()
            group.slots[index].remaining_clips -= 1
        return is_running

    def _start_episode(self) -> _Slot:
        rng, data, stage, recipe = self._rng, self._data, self._stage, self._data.recipe
        step_count = sample_log_uniform(rng, *((20, 100) if rng.random() < 0.96 else (100, 800)))
        if self._is_validation or not data.spec.state_layout:
            step_count = VALIDATION_STEPS
        clip_count = math.ceil(step_count / stage.unrolled_steps)
        is_varied = recipe.vary_stacking and not self._is_validation
        stacking = sample_stacking(rng.spawn(1)[0], data.spec, stage.size_px**2, is_varied)
        transforms = [
            sample_transform(child, recipe.mirrors, recipe.rotation_deg)
            for child in rng.spawn(self._use_count)
        ]
        if data.datasets and not self._is_validation and rng.random() < recipe.recorded_share:
            dataset = data.datasets[rng.integers(len(data.datasets))]
            steps = dataset.generate_steps(rng, stage.size_px)
            return _Slot(None, steps, clip_count, stacking, transforms, dataset.target_name)
        step_count = clip_count * stage.unrolled_steps
        episode = data.sample_episode(rng, stage.size_px, step_count, self._atlas, stage.scenes)
        return _Slot(EpisodeCursor(episode), None, clip_count, stacking, transforms)

    def _advance_episodes(
        self, slots: list[_Slot], group: _Group, is_running: Tensor
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the counts, durations and ground truth of the next clip, all slot-major."""
        step_count = self._stage.unrolled_steps
        cursors = [slot.cursor for slot in slots]
        clip = self._simulator.simulate_clip(cursors, group.pixel_states, step_count)
        durations_s, channels = self._upload(clip.durations_s.T), clip.ground_truth.transpose(0, 1)
        ground_truth = {}
        for name in get_ground_truth_names(self._data.spec):
            if name == "image":
                radiance = channels[:, :, batch_kernels.RADIANCE, None]
                ground_truth[name] = _expose_clip(radiance, durations_s, group, is_running)
            elif name == "flow":
                ground_truth[name] = channels[:, :, batch_kernels.FLOW_X : batch_kernels.FLOW_Y + 1]
            else:
                ground_truth[name] = 1 / channels[:, :, batch_kernels.INVERSE_DEPTH, None]
        for index, slot in enumerate(slots):
            if slot.recorded_steps:
                counts, lengths_s, targets = zip(
                    *islice(slot.recorded_steps, step_count), strict=True
                )
                clip.counts[index] = upload_array(np.concatenate(counts), self._device)
                durations_s[index] = self._upload(lengths_s)
                for values in ground_truth.values():
                    values[index] = torch.nan
                ground_truth[slot.target_name][index] = self._upload(targets)
        return clip.counts, durations_s, ground_truth

    def _upload(self, values: object) -> Tensor:
        return upload_array(np.array(values, np.float32), self._device)


def _expose_clip(
    radiance: Tensor, durations_s: Tensor, group: _Group, is_running: Tensor
) -> Tensor:
    """Expose for a running mean of the radiance."""
    means = radiance.mean((2, 3, 4))
    weights = (durations_s / EXPOSURE_TIME_CONSTANT_S).clamp(max=1)
    running = [torch.where(is_running, group.mean_radiance, means[:, 0])]
    for mean, weight in zip(means.T, weights.T, strict=True):
        running.append(running[-1].lerp(mean, weight))
    group.mean_radiance = running[-1]
    return expose_radiance(radiance, torch.stack(running[1:], 1)[..., None, None, None])


def _mask_slots(values: Tensor, is_running: Tensor) -> Tensor:
    return values * is_running.view(-1, *[1] * (values.ndim - 1))
