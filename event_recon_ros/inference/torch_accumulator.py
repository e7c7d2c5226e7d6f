"""Accumulates events on a PyTorch device, so that only the events are uploaded."""

import numpy as np
import torch
from torch import Tensor

from event_recon_ros.events.batch import Events


class TorchAccumulator:
    """The interface of `EventAccumulator`, for a C x H x W float32 tensor."""

    def __init__(self, planes: Tensor, channels: int) -> None:
        self.planes, self._stack = planes, planes[:channels]
        self._pixel_count = planes[0].numel()

    def add_polarity(self, events: Events) -> None:
        self.planes[-1].view(-1).index_add_(0, *self._upload_events(events))

    def clear_polarity(self) -> None:
        self.planes[len(self._stack) :].zero_()

    def accumulate_bins(self, window: Events, bounds: np.ndarray, add: bool) -> None:
        pixel_indices, polarities = self._upload_events(window[bounds[0] : bounds[-1]])
        event_indices = torch.arange(len(pixel_indices), device=pixel_indices.device)
        cell_indices = pixel_indices + self._pixel_count * torch.bucketize(
            event_indices, self._upload_array(bounds[1:] - bounds[0]), right=True
        )
        stack = self._stack.view(-1).zero_()
        if add:
            stack.index_add_(0, cell_indices, polarities)
        else:
            # Parallel writes to one cell are unordered, so find each cell's last event first.
            last_indices = torch.zeros_like(stack, dtype=event_indices.dtype).scatter_reduce_(
                0, cell_indices, event_indices, "amax"
            )
            stack.index_add_(
                0, cell_indices, polarities * (last_indices[cell_indices] == event_indices)
            )

    def accumulate_voxels(self, window: Events) -> None:
        stack, last_bin = self._stack.view(-1).zero_(), len(self._stack) - 1
        if len(window):
            pixel_indices, polarities = self._upload_events(window)
            elapsed_ns = self._upload_array(window.t) - int(window.t[0])
            position = elapsed_ns.float() * (last_bin / max(1, int(window.t[-1] - window.t[0])))
            lower_bins = position.long().clamp(max=last_bin)
            upper_polarities = polarities * (position - lower_bins)
            stack.index_add_(
                0, pixel_indices + self._pixel_count * lower_bins, polarities - upper_polarities
            )
            stack.index_add_(
                0,
                pixel_indices + self._pixel_count * (lower_bins + 1).clamp(max=last_bin),
                upper_polarities,
            )

    def sum_stack_channels(self) -> np.ndarray:
        return self._stack.sum(0).cpu().numpy()

    def _upload_events(self, events: Events) -> tuple[Tensor, Tensor]:
        """Return the flat pixel indices and the float32 polarities."""
        x, y = (self._upload_array(column.view(np.int16)).long() for column in (events.x, events.y))
        return y * self.planes.shape[2] + x, self._upload_array(events.p).float()

    def _upload_array(self, values: np.ndarray) -> Tensor:
        host = torch.from_numpy(values)
        host = host.pin_memory() if self.planes.is_cuda else host
        return host.to(self.planes.device, non_blocking=True)
