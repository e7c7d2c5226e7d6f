"""Simulates a batch of episodes on a PyTorch device, as polarity sums in equal substeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from event_recon_ros.simulation import batch_kernels
from event_recon_ros.simulation.batch_kernels import (
    GROUND_TRUTH_CHANNELS,
    SLOT,
    SUBSTEP,
    SUBSTEP_COUNT,
)
from event_recon_ros.simulation.episodes import Episode
from event_recon_ros.simulation.layout import MAX_SURFACE_COUNT
from event_recon_ros.simulation.render import PROJECTION_SIZE, SORT_KEY, SURFACE
from event_recon_ros.simulation.sensor import SENSOR
from event_recon_ros.simulation.simulator import PX_PER_RENDERING
from event_recon_ros.simulation.textures import TextureAtlas

# Near objects and oscillation move up to about this many px per px of travel.
_MAX_PX_PER_TRAVEL = 3
_SUBSTEPS_PER_PACKET = 4


class EpisodeCursor:
    """A position in an episode."""

    def __init__(self, episode: Episode) -> None:
        self.episode, self.step = episode, 0
        self._substeps = _build_substeps(episode)

    def take_clip(self, step_count: int) -> tuple[tuple, np.ndarray]:
        """Advance. Return the clip's `SLOT` fields, and its `SUBSTEP`s with the one before."""
        episode, first = self.episode, self.step
        self.step += step_count
        readout = episode.readout_period, episode.burst_probability
        slot = episode.seed, first, len(episode.scene.surfaces), *readout
        return slot, self._substeps[first * SUBSTEP_COUNT : self.step * SUBSTEP_COUNT + 1]


@dataclass(frozen=True)
class SimulatedClip:
    """`counts` is int8 slot x substep x H x W, `ground_truth` is step x slot x channel x H x W
    with the channels of `batch_kernels`, and `durations_s` is step x slot, on the host."""

    counts: Tensor
    ground_truth: Tensor
    durations_s: np.ndarray


class BatchSimulator:
    """Holds the textures on `device`. All episodes must use `atlas`."""

    def __init__(self, atlas: TextureAtlas, device: torch.device) -> None:
        self._device, self._texture_size = device, atlas.size
        self._mipmaps = torch.from_numpy(atlas.mipmaps).to(device)

    def simulate_clip(
        self, cursors: Sequence[EpisodeCursor | None], pixel_states: Tensor, step_count: int
    ) -> SimulatedClip:
        """Advance each cursor, and `pixel_states` (slot x 3 x size x size) in place.

        A slot without a cursor is left uninitialised.
        """
        slot_count, size_px = len(cursors), pixel_states.shape[-1]
        slots, sensors = np.zeros(slot_count, SLOT), np.zeros(slot_count, SENSOR)
        substeps = np.zeros((slot_count, step_count * SUBSTEP_COUNT + 1), SUBSTEP)
        substeps["render_stride"] = 1
        surfaces = np.zeros((slot_count, MAX_SURFACE_COUNT), SURFACE)
        for slot, cursor in enumerate(cursors):
            if cursor:
                slots[slot], substeps[slot] = cursor.take_clip(step_count)
                sensors[slot] = cursor.episode.sensor.to_record()
                surfaces[slot, : slots[slot]["surface_count"]] = cursor.episode.scene.surfaces
        records = [self._upload_records(array) for array in (slots, substeps, surfaces)]

        shape = (*substeps.shape, MAX_SURFACE_COUNT)
        projections = self._allocate(*shape, PROJECTION_SIZE)
        self._run_kernel("project_substep", shape, (*records, projections, size_px))
        orders = projections[..., SORT_KEY].argsort(stable=True).int()
        image_shape = size_px, size_px
        counts = self._allocate(slot_count, shape[1] - 1, *image_shape, dtype=torch.int8)
        ground_truth = self._allocate(step_count, slot_count, GROUND_TRUTH_CHANNELS, *image_shape)
        inputs = *records, projections, orders, self._upload_records(sensors)
        outputs = pixel_states, counts, ground_truth
        self._run_kernel(
            "simulate_pixel",
            (slot_count, *image_shape),
            (*inputs, self._mipmaps, self._texture_size, *outputs),
        )
        durations_s = substeps["duration_s"][:, 1::SUBSTEP_COUNT].T * SUBSTEP_COUNT
        return SimulatedClip(counts, ground_truth, durations_s)

    def _allocate(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self._device)

    def _upload_records(self, records: np.ndarray) -> Any:
        if self._device.type != "cuda":
            return records
        from event_recon_ros.simulation.cuda import view_tensor

        return view_tensor(upload_array(records.view(np.uint8), self._device), records.dtype)

    def _run_kernel(self, name: str, shape: Any, arguments: tuple) -> None:
        if self._device.type != "cuda":
            arrays = (each.numpy() if isinstance(each, Tensor) else each for each in arguments)
            getattr(batch_kernels, f"{name}s")(shape, tuple(arrays))
            return
        from event_recon_ros.simulation.cuda import launch_kernel, view_tensor

        arrays = (view_tensor(each) if isinstance(each, Tensor) else each for each in arguments)
        launch_kernel(getattr(batch_kernels, name), shape, tuple(arrays))


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device` without waiting for the work that is queued there."""
    host = torch.from_numpy(np.ascontiguousarray(array))
    return (host.pin_memory() if device.type == "cuda" else host).to(device, non_blocking=True)


def _build_substeps(episode: Episode) -> np.ndarray:
    def repeat(per_step: np.ndarray, count: int = SUBSTEP_COUNT) -> np.ndarray:
        return np.append(0, np.repeat(per_step, count))

    scene, step_count = episode.scene, len(episode.durations_s)
    substeps = np.zeros(step_count * SUBSTEP_COUNT + 1, SUBSTEP)
    substeps["duration_s"] = durations_s = repeat(episode.durations_s / SUBSTEP_COUNT)
    substeps["travel_px"] = travels_px = repeat(episode.advances_px / SUBSTEP_COUNT).cumsum()
    substeps["camera"] = scene.compute_cameras(scene.compute_poses(travels_px))
    substeps["flicker"], substeps["gain"] = episode.lighting.compute_factors(durations_s.cumsum()).T
    rendering_counts = _MAX_PX_PER_TRAVEL * episode.advances_px / PX_PER_RENDERING
    strides = SUBSTEP_COUNT / 2 ** np.ceil(np.log2(rendering_counts.clip(1, SUBSTEP_COUNT)))
    substeps["render_stride"] = repeat(strides).clip(1)
    packet_count = step_count * SUBSTEP_COUNT // _SUBSTEPS_PER_PACKET
    is_lost = np.random.default_rng(episode.seed).random(packet_count) < episode.packet_loss
    substeps["is_lost"] = repeat(is_lost, _SUBSTEPS_PER_PACKET)
    return substeps
