"""The work of one thread of the batched simulator, on the CPU or on CUDA."""

import numpy as np
from numpy import float32, uint64

from event_recon_ros.kernels import kernel
from event_recon_ros.simulation.device_function import device_function
from event_recon_ros.simulation.render import (
    BACKGROUND_RADIANCE,
    BOTTOM,
    INVISIBLE,
    LEFT,
    RIGHT,
    SORT_KEY,
    TOP,
    compute_displacement,
    project_surface,
    shade_surface,
    trace_surface,
)
from event_recon_ros.simulation.sampling import get_uniform, hash_integer
from event_recon_ros.simulation.sensor import (
    advance_pixel,
    initialize_pixel,
    sample_pixel_constants,
)

SUBSTEP_COUNT = 16
# One episode's constants for one clip.
SLOT = np.dtype(
    [
        ("seed", np.uint64),
        ("first_step", np.int32),
        ("surface_count", np.int32),
        ("readout_period", np.int32),
        ("burst_probability", np.float32),
    ],
    align=True,
)
# The end of one substep. Its `render_stride` is the number of substeps between two renderings.
SUBSTEP = np.dtype(
    [
        ("camera", np.float64, (3, 4)),
        ("travel_px", np.float64),
        ("duration_s", np.float32),
        ("flicker", np.float32),
        ("gain", np.float32),
        ("render_stride", np.int16),
        ("is_lost", np.int16),
    ],
    align=True,
)
RADIANCE, FLOW_X, FLOW_Y, INVERSE_DEPTH, GROUND_TRUTH_CHANNELS = range(5)
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)


@device_function
def project_substep(slot: int, time_index: int, index: int, arrays: tuple) -> None:
    """Project surface `index`, if the scene is rendered at `time_index`."""
    slots, substeps, surfaces, projections, size_px = arrays
    substep, out = substeps[slot, time_index], projections[slot, time_index, index]
    out[SORT_KEY] = INVISIBLE
    if index < slots[slot]["surface_count"] and time_index % substep["render_stride"] == 0:
        surface, camera = surfaces[slot, index], substep["camera"]
        project_surface(surface, camera, substep["travel_px"], size_px, size_px, out)


@device_function
def simulate_pixel(slot: int, row: int, column: int, arrays: tuple) -> None:
    """Advance one pixel through a clip, and write its polarity sums and ground truth."""
    slots, substeps, surfaces, projections, orders, sensors = arrays[:6]
    mipmaps, texture_size, states, counts, ground_truth = arrays[6:]
    episode, sensor, x, y = slots[slot], sensors[slot], float32(column), float32(row)
    if episode["surface_count"] == 0:
        return
    key = hash_integer(episode["seed"] + uint64(row * 4096 + column))
    constants = sample_pixel_constants(sensor, key)
    radiance, inverse_depth, visible = _render_pixel(
        surfaces[slot], projections[slot, 0], orders[slot, 0], mipmaps, texture_size, x, y
    )
    state = states[slot, 0, row, column], states[slot, 1, row, column], states[slot, 2, row, column]
    if episode["first_step"] == 0:
        state = initialize_pixel(sensor, constants, radiance * substeps[slot, 0]["gain"], key)
    pending, slope = 0, _ZERO
    for step in range(ground_truth.shape[0]):
        step_key = uint64((episode["first_step"] + step) * SUBSTEP_COUNT)
        step_bits = hash_integer(episode["seed"] - step_key)
        burst_offset = int(get_uniform(step_bits, 0) * float32(SUBSTEP_COUNT))
        readout_phase = int(get_uniform(hash_integer(step_bits + uint64(row)), 0) * float32(4))
        for offset in range(SUBSTEP_COUNT):
            time_index = step * SUBSTEP_COUNT + offset
            substep = substeps[slot, time_index + 1]
            stride = substep["render_stride"]
            if offset & (stride - 1) == 0:
                end = time_index + stride
                end_radiance, inverse_depth, visible = _render_pixel(
                    surfaces[slot],
                    projections[slot, end],
                    orders[slot, end],
                    mipmaps,
                    texture_size,
                    x,
                    y,
                )
                slope = (end_radiance - radiance) / float32(stride)
            radiance += slope
            flicker = substep["flicker"] * surfaces[slot, visible]["flicker_weight"]
            state, count, _, _, noise_count = advance_pixel(
                sensor,
                constants,
                state,
                radiance * (_ONE + flicker) * substep["gain"],
                substep["duration_s"],
                episode["burst_probability"] if offset == burst_offset else _ZERO,
                hash_integer(key + step_key + uint64(offset + 1)),
            )
            pending += count + noise_count
            is_read = (offset + readout_phase) & (episode["readout_period"] - 1) == 0
            is_received = is_read and substep["is_lost"] == 0
            counts[slot, time_index, row, column] = pending if is_received else 0
            pending = 0 if is_read else pending
        start, end = step * SUBSTEP_COUNT, (step + 1) * SUBSTEP_COUNT
        flow_x, flow_y = compute_displacement(
            projections[slot, start, visible], projections[slot, end, visible], x, y
        )
        ground_truth[step, slot, RADIANCE, row, column] = radiance
        ground_truth[step, slot, FLOW_X, row, column] = flow_x
        ground_truth[step, slot, FLOW_Y, row, column] = flow_y
        ground_truth[step, slot, INVERSE_DEPTH, row, column] = inverse_depth
    states[slot, 0, row, column], states[slot, 1, row, column], states[slot, 2, row, column] = state


@device_function
def _render_pixel(
    surfaces: np.ndarray,
    projections: np.ndarray,
    order: np.ndarray,
    mipmaps: np.ndarray,
    texture_size: int,
    x: float32,
    y: float32,
) -> tuple[float32, float32, int]:
    """Return the radiance, the inverse depth and the index of the visible surface."""
    radiance, nearest, visible = BACKGROUND_RADIANCE, _ZERO, 0
    for position in range(len(order)):
        index = order[position]
        bounds = projections[index]
        if bounds[SORT_KEY] == INVISIBLE:
            break
        if bounds[LEFT] <= x < bounds[RIGHT] and bounds[TOP] <= y < bounds[BOTTOM]:
            surface = surfaces[index]
            u, v, inverse_depth, coverage, footprint = trace_surface(bounds, surface, x, y)
            if coverage > _ZERO and inverse_depth > nearest:
                shaded = shade_surface(surface, mipmaps, texture_size, u, v, footprint)
                radiance += coverage * (shaded - radiance)
                if coverage >= _HALF:
                    nearest, visible = inverse_depth, index
    return radiance, nearest, visible


@kernel
def project_substeps(shape: tuple[int, int, int], arrays: tuple) -> None:
    for slot, time_index, index in np.ndindex(shape):
        project_substep(slot, time_index, index, arrays)


@kernel
def simulate_pixels(shape: tuple[int, int, int], arrays: tuple) -> None:
    for slot, row, column in np.ndindex(shape):
        simulate_pixel(slot, row, column, arrays)
